//! How far the search has come, and how long the rest may take.

use std::fmt::Display;
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use indicatif::ProgressBar;
use sandbox_harness::tooling::util::{Deadline, brief, lock};

use super::scheduler::Verdict;
use crate::sys::ui;

const REDRAW: Duration = Duration::from_millis(200);

/// How often a log that is no terminal gets a line.
const LOG_INTERVAL: Duration = Duration::from_secs(15);

pub struct Progress {
    settle: Duration,
    spinner: ProgressBar,
    state: Mutex<State>,
    ended: Condvar,
}

#[derive(Default)]
struct State {
    began: Option<Instant>,
    planned: usize,
    screened: usize,
    /// Those of the screened that looked wrong.
    wrong: usize,
    /// The suspects that are being confirmed, and when the latest wait will be over.
    suspects: usize,
    wait: Option<Deadline>,
    findings: usize,
    mix_for: Duration,
    mixing: Option<Deadline>,
    is_over: bool,
}

impl Progress {
    pub fn new(settle: Duration) -> Self {
        Self { settle, spinner: ProgressBar::new_spinner(), state: Mutex::default(), ended: Condvar::new() }
    }

    /// Keeps the line up to date until [`end`](Self::end).
    pub fn show(&self) {
        let interval = if self.spinner.is_hidden() { LOG_INTERVAL } else { REDRAW };
        let mut state = lock(&self.state);
        loop {
            let waited = self.ended.wait_timeout_while(state, interval, |state| !state.is_over);
            state = waited.unwrap_or_else(PoisonError::into_inner).0;
            match state.is_over {
                true => return,
                false if self.spinner.is_hidden() => self.say(state.line(self.settle)),
                false => self.spinner.set_message(state.line(self.settle)),
            }
        }
    }

    pub fn end(&self) {
        lock(&self.state).is_over = true;
        self.ended.notify_all();
        self.spinner.finish_and_clear();
    }

    pub fn say(&self, text: impl Display) {
        self.spinner.suspend(|| ui::say(format_args!("sandbox-e2e: {text}")));
    }

    pub fn plan(&self, points: usize, cases: usize, mix_for: Option<Duration>) {
        self.say(format_args!("try {} at {}", ui::count(cases, "case"), ui::count(points, "point")));
        let state = &mut *lock(&self.state);
        (state.began, state.planned, state.mix_for) = (Some(Instant::now()), cases, mix_for.unwrap_or_default());
    }

    pub fn screened(&self, verdict: &Verdict) {
        let state = &mut *lock(&self.state);
        state.screened += 1;
        state.wrong += usize::from(matches!(verdict, Ok(Some(outcome)) if !outcome.settled.broken.is_empty()));
    }

    pub fn suspect(&self, suspects: usize) {
        lock(&self.state).suspects += suspects;
    }

    pub fn begin_wait(&self, suspects: usize) {
        if suspects > 0 {
            // The reruns have to be made first, and the last call is repeated afterwards.
            lock(&self.state).wait = Some(Deadline::after(self.settle * 3 / 2));
        }
    }

    pub fn judged(&self, findings: usize) {
        let state = &mut *lock(&self.state);
        (state.suspects, state.findings) = (state.suspects - 1, findings);
    }

    pub fn begin_mixes(&self) {
        let state = &mut *lock(&self.state);
        state.mixing = Some(Deadline::after(state.mix_for));
    }
}

impl State {
    fn line(&self, settle: Duration) -> String {
        let cases = match self.screened.checked_sub(self.planned) {
            _ if self.began.is_none() && self.suspects == 0 => return "trace a run with no fault".into(),
            _ if self.began.is_none() => "replay".into(),
            Some(mixes @ 1..) => format!("{} cases and {mixes} mixes", self.planned),
            _ => format!("{} of {} cases", self.screened, self.planned),
        };
        let left = self.estimate(settle).map(|left| format!("; about {} left", brief(left))).unwrap_or_default();
        format!("{cases}, {} being confirmed, {}{left}", self.suspects, ui::count(self.findings, "finding"))
    }

    fn estimate(&self, settle: Duration) -> Option<Duration> {
        let mixes = self.mixing.map_or(self.mix_for, Deadline::remaining);
        let left = match self.planned.saturating_sub(self.screened) {
            0 => mixes.max(self.wait.filter(|_| self.suspects > 0).map_or(Duration::ZERO, Deadline::remaining)),
            to_do => {
                let each = self.began?.elapsed().checked_div(self.screened.try_into().ok()?)?;
                each * to_do.try_into().ok()? + mixes.max(if self.wrong > 0 { settle } else { Duration::ZERO })
            }
        };
        Some(Duration::from_secs(left.as_secs().next_multiple_of(5).max(5)))
    }
}
