//! A test's line to `sandbox-e2e explore -- COMMAND`. In any other run there is none, and it does nothing.

use std::ffi::OsString;
use std::sync::Arc;

use serde::Serialize;

use super::control::Control;
use super::environment::Environment;
use crate::model::command_line::CommandLine;
use crate::model::faults::exploring::{EXPLORER_VARIABLE, Instruction, Report, Said, TestProcess};
use crate::{Error, Result};

#[derive(Clone, Default)]
pub struct Explorer(Option<Arc<Control>>);

impl Explorer {
    /// Tells the explorer, if there is one, which `test` this is, and the `command` that runs it alone.
    pub(crate) fn join(
        environment: &Environment,
        test: &impl Serialize,
        command: impl FnOnce() -> Vec<OsString>,
    ) -> Result<Self> {
        let Some(folder) = environment.path(EXPLORER_VARIABLE) else { return Ok(Self(None)) };
        let control = Control::connect(&folder)?;
        let folder = std::env::current_dir().map_err(Error::io("find the working folder"))?;
        let process = TestProcess { command: command(), folder, variables: std::env::vars_os().collect() };
        control.ask::<Instruction>(&Said::<_, ()>::Greeting(test, process))?;
        Ok(Self(Some(Arc::new(control))))
    }

    /// An explorer that has gone must not keep a test from removing its sandboxes.
    pub(crate) fn tell(&self, report: &Report) -> Instruction {
        self.0.as_ref().and_then(|control| control.ask(&Said::<(), _>::Report(report)).ok()).unwrap_or_default()
    }

    /// Gives it the chance to place a fault before the CLI runs with `arguments`.
    pub(crate) fn before_call(&self, arguments: &[String]) {
        let line = CommandLine::parse(arguments);
        let words = line.words.into_iter().chain(line.name).map(String::from).collect();
        let flags = line.flags.iter().filter_map(|flag| flag.split('=').next()).map(String::from).collect();
        self.tell(&Report::Calling { words, flags });
    }
}
