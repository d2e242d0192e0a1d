//! What a test and `sandbox-e2e explore -- COMMAND` say to each other: one line of JSON each way.
//!
//! The test only reports what it is about to do. The explorer places the faults, and decides what is judged.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::protocol::SandboxKey;
use super::rules::Settled;
use crate::model::timeline::Event;

/// Names the private folder that holds the explorer's socket.
pub const EXPLORER_VARIABLE: &str = "SANDBOX_E2E_EXPLORER";

/// How to run one test on its own. Its variables may be secret, so it is never stored or shown.
#[derive(Serialize, Deserialize)]
pub struct TestProcess {
    pub command: Vec<OsString>,
    pub folder: PathBuf,
    pub variables: Vec<(OsString, OsString)>,
}

/// A test first greets the explorer with its header `H`, and then sends it each [`Report`].
#[derive(Serialize, Deserialize)]
pub enum Said<H, R> {
    Greeting(H, TestProcess),
    Report(R),
}

/// What a test tells the explorer, after it has said which test it is.
#[derive(Serialize, Deserialize)]
pub enum Report {
    /// It has claimed a sandbox.
    Claimed { sandbox: SandboxKey, is_generated: bool },
    /// It is about to run the CLI with these subcommands and operands, and with flags of these names.
    Calling { words: Vec<String>, flags: Vec<String> },
    /// It places faults of its own, or restarts the gateway.
    Disturbing,
    /// It is about to remove a sandbox.
    Removing(SandboxKey),
    /// It has watched a sandbox, as it was told to.
    Watched(SandboxKey, Result<Watched, String>),
}

#[derive(Serialize, Deserialize)]
pub struct Watched {
    pub settled: Settled,
    pub history: Vec<Event>,
    /// The gateway's id of the sandbox.
    pub id: Option<String>,
}

/// The explorer's answer. Only a sandbox that is about to be removed gets another than `GoOn`.
#[derive(Default, Serialize, Deserialize)]
pub enum Instruction {
    #[default]
    GoOn,
    /// Make one bare delete call, and report `Removing` again.
    Delete,
    /// Watch it until it is sound, or wrong for this long.
    Watch(Duration),
}
