//! The file in which the interposer logs the gateway's requests, and from which each test takes
//! those about its own sandboxes, and those that name none.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::time::SystemTime;

use crate::model::faults::protocol::SandboxKey;
use crate::model::timeline::{Event, What};
use crate::util::clock::Clock;
use crate::util::process::Lines;

const FILE: &str = "requests.jsonl";

/// The interposer's end.
pub struct RequestLog(File);

impl RequestLog {
    /// Creates the log in the lane's control `folder`.
    pub fn create(folder: &Path) -> io::Result<Self> {
        File::options().create(true).append(true).open(folder.join(FILE)).map(Self)
    }

    /// A full disk must not stop the gateway's request, so a failed write is ignored. `at` is by this process's clock.
    pub fn append(&self, sandbox: Option<&SandboxKey>, replica: Option<usize>, at: SystemTime, what: What) {
        let event = Event { replica, ..Event::new(at, sandbox.map(|key| &*key.name), what) };
        let line = serde_json::json!([sandbox, event, Clock::own()]);
        let _ = (&self.0).write_all(format!("{line}\n").as_bytes());
    }
}

/// A test's end.
pub(crate) struct RequestReader(Lines);

impl RequestReader {
    /// Starts at the end of the log. There is none on a lane without the interposer.
    pub(crate) fn open(folder: &Path) -> Option<Self> {
        let file = File::open(folder.join(FILE)).ok()?;
        let end = file.metadata().ok()?.len();
        Some(Self(Lines::at(file.into(), end)))
    }

    /// What has been logged since the last call.
    pub(crate) fn read(&mut self) -> Vec<(Option<SandboxKey>, Event)> {
        let lines = std::iter::from_fn(|| self.0.next(false).ok().flatten());
        let by_own_clock = |(sandbox, event, theirs): (_, Event, Clock)| {
            (sandbox, Event { at: Clock::own().at(theirs.moment(event.at)), ..event })
        };
        lines.filter_map(|line| serde_json::from_str(&line).ok()).map(by_own_clock).collect()
    }
}
