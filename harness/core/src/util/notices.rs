//! Keeps a test's watchdog and its run informed of what they cannot read in the ledger: which CLI
//! calls are running, which values to mask, and what evidence was lost. None of it reaches the disk.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Write;
use std::sync::Mutex;

use rustix::process::Pid;
use serde::{Deserialize, Serialize};

use super::threads::lock;

static STATE: Mutex<Listeners> =
    Mutex::new(Listeners { watchdogs: Vec::new(), run: None, calls: BTreeMap::new(), notices: BTreeSet::new() });

struct Listeners {
    watchdogs: Vec<File>,
    run: Option<File>,
    /// The running calls by process group, each with the name of what it creates, if anything.
    calls: BTreeMap<i32, Option<String>>,
    notices: BTreeSet<Notice>,
}

/// One line of JSON from a test process.
#[derive(Serialize, Deserialize)]
pub(crate) enum Message {
    Started { group: i32, creates: Option<String> },
    Ended { group: i32 },
    Notice(Notice),
}

/// What holds for the rest of the run.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Notice {
    /// A value to mask, with the variable that held it.
    Secret { value: String, variable: Option<String> },
    /// A name that stays legible.
    Name(String),
    /// Some evidence could not be written, for this reason.
    Lost(String),
}

fn send(message: &impl Serialize, mut to: &File) -> bool {
    to.write_all(format!("{}\n", serde_json::json!(message)).as_bytes()).is_ok()
}

/// Applies `message` here, and passes it on.
pub(crate) fn publish(message: Message) {
    let mut state = lock(&STATE);
    state.watchdogs.retain(|socket| send(&message, socket));
    match message {
        Message::Started { group, creates } => drop(state.calls.insert(group, creates)),
        Message::Ended { group } => drop(state.calls.remove(&group)),
        Message::Notice(notice) => {
            if state.notices.insert(notice.clone()) {
                state.run.iter().for_each(|pipe| _ = send(&notice, pipe));
            }
        }
    }
}

/// Tells a new watchdog all that is known so far, and from then on each change.
pub(crate) fn connect_watchdog(socket: File) {
    let mut state = lock(&STATE);
    let calls = state.calls.iter().map(|(group, creates)| Message::Started { group: *group, creates: creates.clone() });
    if calls.chain(state.notices.iter().cloned().map(Message::Notice)).all(|message| send(&message, &socket)) {
        state.watchdogs.push(socket);
    }
}

/// Tells `sandbox-e2e run` each notice so far, and from then on each new one.
pub(crate) fn connect_run(pipe: File) {
    let mut state = lock(&STATE);
    if state.notices.iter().all(|notice| send(notice, &pipe)) {
        state.run = Some(pipe);
    }
}

/// Notes that evidence could not be written. The process or its run then fails at its end.
pub fn note_loss(why: String) {
    publish(Message::Notice(Notice::Lost(why)));
}

/// Why evidence was lost, once for each reason.
pub fn losses() -> Vec<String> {
    let lost = |notice: &Notice| if let Notice::Lost(why) = notice { Some(why.clone()) } else { None };
    lock(&STATE).notices.iter().filter_map(lost).collect()
}

/// The [`losses`] that no run has been told of.
pub(crate) fn unreported_losses() -> Vec<String> {
    if lock(&STATE).run.is_some() { Vec::new() } else { losses() }
}

/// The process groups of the calls that are running.
pub(crate) fn running_calls() -> Vec<Pid> {
    lock(&STATE).calls.keys().copied().filter_map(Pid::from_raw).collect()
}

/// Whether a running call creates something with this name.
pub(crate) fn is_creating(name: &str) -> bool {
    lock(&STATE).calls.values().any(|creates| creates.as_deref() == Some(name))
}

/// Marks a CLI call as running until this is dropped.
pub(crate) struct RunningCall(Pid);

impl RunningCall {
    /// The CLI runs in the process group `group`, and `creates` something of that name.
    pub(crate) fn new(group: Pid, creates: Option<String>) -> Self {
        publish(Message::Started { group: group.as_raw_pid(), creates });
        Self(group)
    }
}

impl Drop for RunningCall {
    fn drop(&mut self) {
        publish(Message::Ended { group: self.0.as_raw_pid() });
    }
}
