//! A test's part in `sandbox-e2e explore -- COMMAND`. Its sandboxes are judged here, where their timelines are.

use std::ffi::OsString;
use std::sync::Arc;

use super::probe::Probe;
use crate::attempt::sandbox::TrackedSandbox;
use crate::model::faults::exploring::{Instruction, Report, Watched};
use crate::model::timeline::Verb;
use crate::store::run_folder::Header;
use crate::util::threads::Cancel;

/// The program and arguments that run the test of `header`, and no other.
pub(crate) fn command_for(header: &Header) -> Vec<OsString> {
    let shares_its_process = header.listed_as.is_some() && !header.is_alone;
    match shlex::split(&header.rerun).filter(|_| shares_its_process) {
        Some(words) => words.into_iter().map(OsString::from).collect(),
        None => [header.program.clone().into()].into_iter().chain(std::env::args_os().skip(1)).collect(),
    }
}

/// Does what the explorer asks. The removal that follows would repair what a fault has left.
pub(crate) fn before_removal(sandbox: &Arc<TrackedSandbox>) {
    let (probe, context) = (Probe { sandbox: Arc::clone(sandbox), cancel: Cancel::default() }, &sandbox.context);
    let mut report = Report::Removing(probe.key());
    loop {
        report = match context.tell_explorer(&report) {
            Instruction::GoOn => return,
            Instruction::Delete => {
                // Whether it succeeds does not matter; the state that it leaves does.
                drop(probe.call(Verb::Delete, context.settings().delete_timeout));
                Report::Removing(probe.key())
            }
            Instruction::Watch(patience) => {
                let watched = |settled| Watched { settled, history: probe.history().events().into(), id: probe.id() };
                Report::Watched(probe.key(), probe.settle(patience).map(watched).map_err(|error| error.to_string()))
            }
        };
    }
}
