//! Runs this program again as a background process that can outlive its parent and its terminal.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result, bail};

use crate::tool::{last_lines, own_program};
use crate::ui;

/// A background process, as its parent sees it. Dropping this leaves it running.
pub struct Background(Child);

impl Background {
    /// Starts `sandbox-e2e SUBCOMMAND FOLDER`, and waits until it calls [`report_ready`].
    ///
    /// It gets none of this process's streams, because a CI job or a `$(...)` waits until those close.
    pub fn start(subcommand: &str, folder: &Path, stdin: Stdio, timeout: Duration) -> Result<Self> {
        let log = folder.join(format!("{subcommand}.log"));
        let stderr = File::options().create(true).append(true).open(&log);
        let stderr = stderr.with_context(|| format!("could not write {}", log.display()))?;
        let mut command = Command::new(own_program()?);
        command.arg(subcommand).arg(folder).stdin(stdin).stdout(Stdio::piped()).stderr(stderr);
        let mut process = Self(command.spawn().with_context(|| format!("could not run `sandbox-e2e {subcommand}`"))?);

        let mut stdout = process.0.stdout.take().context("no pipe")?;
        let (sender, answer) = mpsc::channel();
        std::thread::spawn(move || sender.send(stdout.read_exact(&mut [0]).is_ok()));
        if answer.recv_timeout(timeout) != Ok(true) {
            process.kill();
            let said = last_lines(&std::fs::read_to_string(log).unwrap_or_default());
            bail!("`sandbox-e2e {subcommand}` did not start\n  {said}");
        }
        Ok(process)
    }

    pub fn is_running(&mut self) -> bool {
        matches!(self.0.try_wait(), Ok(None))
    }

    pub fn kill(mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// In the background process: leaves the parent's session, so that signals for that do not arrive here.
pub fn detach() -> Result<()> {
    rustix::process::setsid().map(drop).context("could not start a new session")
}

/// In the background process: lets [`Background::start`] return.
pub fn report_ready() {
    ui::result("ready");
}
