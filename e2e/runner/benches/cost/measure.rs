//! Sampling in rotating order, and printing a row.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::sys::resource::{UsageWho, getrusage};
use sandbox_harness_core::clients::environment::Environment;

/// One side of a comparison. It does its own set-up, and returns the part that counts.
pub type Side<'a> = &'a mut dyn FnMut() -> Result<Duration>;

#[derive(Clone, Copy)]
pub struct Spread([Duration; 3]);

impl Spread {
    pub fn of(mut samples: Vec<Duration>) -> Self {
        samples.sort();
        Self([1, 2, 3].map(|quarter| samples[(samples.len() - 1) * quarter / 4]))
    }

    pub fn median(self) -> f64 {
        self.0[1].as_secs_f64()
    }
}

impl fmt::Display for Spread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [low, median, high] = self.0.map(|duration| duration.as_secs_f64() * 1000.0);
        let digits = usize::from(median < 20.0) + usize::from(median < 1.0) + usize::from(median < 0.1);
        write!(f, "{median:.digits$} ms ({low:.digits$}–{high:.digits$})")
    }
}

/// Runs each side `rounds` times, after one round that only warms up.
pub fn rotate<const N: usize>(rounds: usize, sides: [Side<'_>; N]) -> Result<[Spread; N]> {
    let mut samples = [const { Vec::new() }; N];
    for round in 0..=rounds {
        for side in (0..N).map(|offset| (round + offset) % N) {
            let sample = sides[side]()?;
            samples[side].extend((round > 0).then_some(sample));
        }
    }
    Ok(samples.map(Spread::of))
}

pub fn time<T>(job: impl FnOnce() -> Result<T>) -> Result<Duration> {
    let began = Instant::now();
    job().map(|_| began.elapsed())
}

/// In bytes.
pub fn peak_memory(whose: UsageWho) -> Result<i64> {
    let unit = if cfg!(target_os = "macos") { 1 } else { 1024 };
    Ok(getrusage(whose)?.max_rss() * unit)
}

/// Prints a row whose target is a ratio of at most `limit`.
pub fn ratio(measure: &str, ours: Spread, against: &str, theirs: Spread, limit: f64) {
    let ratio = ours.median() / theirs.median();
    row(
        measure,
        ours,
        format_args!("{against}: {theirs}"),
        format_args!("{ratio:.2}x"),
        &format!("≤ {limit}x"),
        ratio <= limit,
    );
}

/// The same for a target that only a real gateway can be held to, because the simulator does so little work.
pub fn ratio_for_a_real_gateway(measure: &str, ours: Spread, against: &str, theirs: Spread, limit: f64) {
    if is_simulated() {
        comparison(measure, ours, against, theirs, "only for a real gateway");
    } else {
        ratio(measure, ours, against, theirs, limit);
    }
}

/// Prints a ratio that is not judged. `remark` takes the place of the target.
pub fn comparison(measure: &str, ours: Spread, against: &str, theirs: Spread, remark: &str) {
    println!("| {measure} | {ours} | {against}: {theirs} | {:.2}x | {remark} |", ours.median() / theirs.median());
}

/// Whether the lane's gateway is the simulator.
pub fn is_simulated() -> bool {
    Environment::default().text("SANDBOX_SIM_TOKEN").is_some()
}

pub fn row(
    measure: &str,
    ours: impl fmt::Display,
    against: impl fmt::Display,
    result: impl fmt::Display,
    target: &str,
    met: bool,
) {
    println!("| {measure} | {ours} | {against} | {result} | {target}: {} |", if met { "met" } else { "**missed**" });
}
