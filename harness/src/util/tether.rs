//! Keeps the watchdog informed of what it cannot read in the ledger: which CLI calls are running,
//! and which values are secret. Both travel over a socket, and never reach the disk.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::sync::Mutex;

use rustix::process::Pid;
use serde::{Deserialize, Serialize};

use super::threads::lock;

static STATE: Mutex<State> =
    Mutex::new(State { watchdogs: Vec::new(), calls: BTreeMap::new(), secrets: BTreeSet::new() });

struct State {
    watchdogs: Vec<UnixStream>,
    /// The running calls by process group, each with the name of what it creates, if anything.
    calls: BTreeMap<i32, Option<String>>,
    secrets: BTreeSet<String>,
}

/// One line of JSON from a test process to its watchdog.
#[derive(Serialize, Deserialize)]
pub(crate) enum Message {
    Started { group: i32, creates: Option<String> },
    Ended { group: i32 },
    Secret(String),
}

impl Message {
    fn send_to(&self, mut socket: &UnixStream) -> bool {
        socket.write_all(format!("{}\n", serde_json::json!(self)).as_bytes()).is_ok()
    }
}

/// Applies `message` here, and passes it on to this process's watchdogs.
pub(crate) fn publish(message: Message) {
    let mut state = lock(&STATE);
    state.watchdogs.retain(|socket| message.send_to(socket));
    match message {
        Message::Started { group, creates } => drop(state.calls.insert(group, creates)),
        Message::Ended { group } => drop(state.calls.remove(&group)),
        Message::Secret(secret) => drop(state.secrets.insert(secret)),
    }
}

/// Tells a new watchdog all that is known so far, and from then on each change.
pub(crate) fn connect(socket: UnixStream) {
    let mut state = lock(&STATE);
    let calls = state.calls.iter().map(|(group, creates)| Message::Started { group: *group, creates: creates.clone() });
    if calls.chain(state.secrets.iter().cloned().map(Message::Secret)).all(|message| message.send_to(&socket)) {
        state.watchdogs.push(socket);
    }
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
pub(crate) struct Tether(Pid);

impl Tether {
    /// `arguments` are those of the CLI, which runs in the process group `group`.
    pub(crate) fn new(group: Pid, arguments: &[String]) -> Self {
        publish(Message::Started { group: group.as_raw_pid(), creates: created_name(arguments).map(String::from) });
        Self(group)
    }
}

impl Drop for Tether {
    fn drop(&mut self) {
        publish(Message::Ended { group: self.0.as_raw_pid() });
    }
}

/// The `--name` of a `create` command.
pub(crate) fn created_name(arguments: &[String]) -> Option<&str> {
    let mut words = arguments.iter().map(String::as_str).take_while(|word| *word != "--");
    words.find(|word| *word == "create")?;
    let flag = words.find(|word| word.split('=').next() == Some("--name"))?;
    flag.strip_prefix("--name=").or_else(|| words.next())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_create_is_recognised_however_its_flags_are_written() {
        for (line, expected) in [
            ("sandbox create --detach --name db -- sleep 9", Some("db")),
            ("--workspace team sandbox create --name=db", Some("db")),
            ("workspace create --name team", Some("team")),
            ("sandbox create -- tool --name db", None),
            ("sandbox exec --name db -- create --name x", None),
        ] {
            assert_eq!(created_name(&line.split(' ').map(String::from).collect::<Vec<_>>()), expected, "{line}");
        }
    }
}
