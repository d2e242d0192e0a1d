//! How far the search has come, and how long the rest may take.

use std::fmt::Display;
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use indicatif::ProgressBar;
use sandbox_harness_core::util::deadline::{Deadline, brief};
use sandbox_harness_core::util::threads::lock;

use sandbox_e2e_host::ui;

const REDRAW: Duration = Duration::from_millis(200);

/// How often a log that is no terminal gets a line.
const LOG_INTERVAL: Duration = Duration::from_secs(15);

pub struct Progress {
    spinner: ProgressBar,
    counts: Mutex<Counts>,
    ended: Condvar,
}

#[derive(Default)]
pub struct Counts {
    /// When the first trial was handed to the scheduler.
    pub since: Option<Instant>,
    /// The trials that are planned, and that the scheduler does not have yet.
    pub upcoming: usize,
    /// Those that it has been given, reruns included, and those of them that it has begun.
    pub launched: usize,
    pub begun: usize,
    /// The suspects that are being confirmed.
    pub suspects: usize,
    /// How long one of those takes once its reruns have begun.
    pub confirmation: Duration,
    pub last_begun: Option<Instant>,
    pub findings: usize,
    pub mix_for: Duration,
    pub mixing: Option<Deadline>,
    is_over: bool,
}

impl Progress {
    pub fn new() -> Self {
        Self { spinner: ProgressBar::new_spinner(), counts: Mutex::default(), ended: Condvar::new() }
    }

    pub fn say(&self, text: impl Display) {
        self.spinner.suspend(|| ui::say(format_args!("sandbox-e2e: {text}")));
    }

    /// Shows nothing while `job`, which writes to the terminal itself, runs.
    pub fn aside<T>(&self, job: impl FnOnce() -> T) -> T {
        let _counts = lock(&self.counts);
        self.spinner.suspend(job)
    }

    pub fn update(&self, change: impl FnOnce(&mut Counts)) {
        change(&mut lock(&self.counts));
    }

    /// Keeps a line up to date until [`end`](Self::end).
    pub fn show(&self) {
        let spinner = &self.spinner;
        let interval = if spinner.is_hidden() { LOG_INTERVAL } else { REDRAW };
        let mut counts = lock(&self.counts);
        loop {
            let waited = self.ended.wait_timeout_while(counts, interval, |counts| !counts.is_over);
            counts = waited.unwrap_or_else(PoisonError::into_inner).0;
            match counts.is_over {
                true => return,
                false if spinner.is_hidden() => self.say(&*counts),
                false => spinner.set_message(counts.to_string()),
            }
        }
    }

    pub fn end(&self) {
        self.update(|counts| counts.is_over = true);
        self.ended.notify_all();
        self.spinner.finish_and_clear();
    }
}

impl Counts {
    /// The trials that remain at the pace so far, and then whichever is longer: the mixes, or the last wait.
    fn estimate(&self, now: Instant) -> Option<Duration> {
        let to_do = (self.upcoming + self.launched - self.begun) as u32;
        let trials = now.duration_since(self.since?).checked_div(self.begun as u32)? * to_do;
        let wait = match (self.suspects, to_do) {
            (0, _) => Duration::ZERO,
            (_, 0) => self.confirmation.saturating_sub(now.duration_since(self.last_begun?)),
            _ => self.confirmation,
        };
        let left = trials + wait.max(self.mixing.map_or(self.mix_for, Deadline::remaining));
        Some(Duration::from_secs(left.as_secs().max(1).next_multiple_of(5)))
    }
}

impl Display for Counts {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.since.is_none() {
            return f.write_str("trace a run with no fault");
        }
        let (suspects, findings) = (ui::count(self.suspects, "suspect"), ui::count(self.findings, "finding"));
        write!(f, "trial {} of {}, {suspects}, {findings}", self.begun, self.upcoming + self.launched)?;
        self.estimate(Instant::now()).map_or(Ok(()), |left| write!(f, "; about {} left", brief(left)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_estimate_covers_the_remaining_trials_and_the_wait() {
        let (since, seconds) = (Instant::now(), Duration::from_secs);
        let counts = Counts {
            since: Some(since),
            last_begun: Some(since + seconds(20)),
            upcoming: 25,
            launched: 15,
            begun: 10,
            confirmation: seconds(40),
            ..Counts::default()
        };
        assert_eq!(counts.estimate(since + seconds(20)), Some(seconds(60)));
        let confirming = Counts { suspects: 1, ..counts };
        assert_eq!(confirming.estimate(since + seconds(20)), Some(seconds(100)));
        let waiting = Counts { upcoming: 0, begun: 15, ..confirming };
        assert_eq!(waiting.estimate(since + seconds(30)), Some(seconds(30)));
    }
}
