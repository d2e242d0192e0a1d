//! How many tests could run at once. A test runner starts one for each core, but a test of a sandbox mostly waits.

use std::ffi::OsString;
use std::fs;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use sandbox_harness_core::store::run_folder::read_timeline;

/// How many of the built-in scenarios run at once, where there is room. A node takes 110 Pods by default.
pub const WIDEST: usize = 24;

/// A shorter run has too little to gain.
const SHORTEST: Duration = Duration::from_secs(20);

/// The time that this machine's cores have spent so far, in ticks.
pub struct Load {
    at: Instant,
    idle: u64,
    all: u64,
}

impl Load {
    /// Only Linux tells.
    pub fn now() -> Option<Self> {
        let stat = fs::read_to_string("/proc/stat").ok()?;
        let ticks = Vec::from_iter(stat.lines().next()?.split_whitespace().filter_map(|word| word.parse::<u64>().ok()));
        Some(Self { at: Instant::now(), idle: *ticks.get(3)?, all: ticks.iter().sum() })
    }

    /// What to tell the user, if the tests in `folder` have mostly waited since this was read, and not for room.
    pub fn advice(&self, folder: &Path, command: &[OsString], waited_for_room: bool) -> Option<String> {
        let now = Self::now().filter(|_| self.at.elapsed() >= SHORTEST && !waited_for_room)?;
        let busy = 100 - now.idle.checked_sub(self.idle)?.saturating_mul(100).checked_div(now.all - self.all)?.min(100);
        let span = |entry: fs::DirEntry| {
            let (header, timeline) = read_timeline(&entry.path()).ok()?;
            Some((header.began, timeline.events().last()?.at))
        };
        advise(&Vec::from_iter(fs::read_dir(folder.join("tests")).ok()?.flatten().filter_map(span)), busy, command)
    }
}

/// `tests` has when each began and ended, and `busy` the share of the cores' time in percent.
fn advise(tests: &[(SystemTime, SystemTime)], busy: u64, command: &[OsString]) -> Option<String> {
    let (first, last) = (tests.iter().map(|test| test.0).min()?, tests.iter().map(|test| test.1).max()?);
    let total: Duration = tests.iter().filter_map(|(began, ended)| ended.duration_since(*began).ok()).sum();
    let width = (total.div_duration_f64(last.duration_since(first).ok()?).round() as usize).max(1);
    let wider = (width * 100 / busy.max(1) as usize).min(WIDEST).min(tests.len());
    let mentions = |word: &str| command.iter().any(|argument| Path::new(argument).ends_with(word));
    let flag = [("nextest", "--test-threads"), ("cargo", "-- --test-threads"), ("pytest", "-n"), ("bats", "--jobs")];
    let flag =
        flag.into_iter().find(|(runner, _)| mentions(runner)).map(|(_, flag)| format!(": pass `{flag} {wider}`"));
    (wider >= 2 * width && wider >= width + 2).then(|| {
        format!(
            "the tests ran {width} at a time with the cores {busy}% busy, so about {wider} could run at once{}",
            flag.unwrap_or_default()
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_suite_that_left_the_cores_idle_is_told_to_widen() {
        let at = |second| SystemTime::UNIX_EPOCH + Duration::from_secs(second);
        let tests = Vec::from_iter((0..40).map(|test| (at(test / 2 * 5), at(test / 2 * 5 + 5))));
        let command = ["cargo", "nextest", "run"].map(OsString::from);
        assert_eq!(
            advise(&tests, 20, &command).unwrap(),
            "the tests ran 2 at a time with the cores 20% busy, so about 10 could run at once: pass `--test-threads 10`"
        );
        assert_eq!([advise(&tests, 70, &command), advise(&tests[..2], 5, &command)], [None, None]);
    }
}
