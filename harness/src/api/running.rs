//! A command that runs while the test goes on.

use std::fmt;
use std::io::{self, PipeWriter, Write};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use sandbox_harness_core::attempt::commands::request::{Recipient, Request};
use sandbox_harness_core::attempt::jobs::Job;
use sandbox_harness_core::util::process::{Lines, quote_under};
use sandbox_harness_core::util::threads::{lock, off_thread};

use crate::{Error, Output, Result};

/// How often a reader looks for new output.
const READ_INTERVAL: Duration = Duration::from_millis(10);

/// A command that [`spawn`](crate::Command::spawn) has started.
///
/// The CLI is killed when this is dropped, when the command's deadline passes, and when the test
/// ends. That deadline bounds every wait here. OpenShell may leave the process in the sandbox
/// running until the sandbox goes.
///
/// ```no_run
/// # async fn example(sandbox: &sandbox_harness::SandboxGuard) -> sandbox_harness::Result<()> {
/// let mut counter = sandbox.exec(["seq", "3"]).spawn().await?;
/// while let Some(line) = counter.next_line().await? {
///     println!("{line}");
/// }
/// counter.wait().await?;
/// # Ok(()) }
/// ```
#[must_use = "dropping this kills the command"]
pub struct Running {
    request: Request,
    job: Arc<Job>,
    input: Arc<Mutex<Option<PipeWriter>>>,
    stdout: Lines,
    stderr: Lines,
}

impl Running {
    pub(super) fn start(request: Request) -> Result<Self> {
        let (job, input) = request.spawn()?;
        let [stdout, stderr] = job.files.lines();
        Ok(Self { request, job, input: Arc::new(Mutex::new(input)), stdout, stderr })
    }

    /// The next line of standard output, without its ending. It is `None` once the command has exited.
    pub async fn next_line(&mut self) -> Result<Option<String>> {
        self.read(|running, ended| running.stdout.next(ended)).await
    }

    /// Reads on to a line of either stream that holds `text`, and returns it without colours.
    ///
    /// The other stream stays where it was. If the command ends first, the error has its output.
    pub async fn wait_for_line(&mut self, text: &str) -> Result<String> {
        let mut ahead = [self.stdout.fork(), self.stderr.fork()];
        let find = |running: &mut Self, ended| {
            for (ahead, stream) in ahead.iter_mut().zip([&mut running.stdout, &mut running.stderr]) {
                if let Some(line) = ahead.find(text, ended)? {
                    *stream = ahead.fork();
                    return Ok(Some(line));
                }
            }
            Ok(None)
        };
        match self.read(find).await? {
            Some(line) => Ok(line),
            None => {
                let output = self.job.output()?;
                let status = output.status().map(|status| format!(" with status {status}")).unwrap_or_default();
                let printed = quote_under("it printed", &output.text());
                Err(Error::Failed(format!("`{}` ended{status} before a line with {text:?}{printed}", self.job.line)))
            }
        }
    }

    /// Writes to the input of a command that has [`open_stdin`](crate::Command::open_stdin).
    pub async fn send(&self, input: impl AsRef<[u8]>) -> Result<()> {
        let (pipe, bytes) = (Arc::clone(&self.input), input.as_ref().to_vec());
        let failed = Error::io(format!("write to `{}`", self.job.line));
        off_thread(move |_| match &mut *lock(&pipe) {
            Some(pipe) => pipe.write_all(&bytes).map_err(failed),
            None => {
                Err(Error::Invalid("`send` needs `open_stdin`, and in a sandbox it must come before any read".into()))
            }
        })
        .await
    }

    /// Everything that the command has printed so far, including lines that were read.
    pub fn output(&self) -> Result<Output> {
        self.job.output()
    }

    /// Closes the input and waits for the command's end. The result is as if it had been awaited.
    pub async fn wait(self) -> Result<Output> {
        let (request, job, input) = (self.request.clone(), Arc::clone(&self.job), Arc::clone(&self.input));
        off_thread(move |_| {
            lock(&input).take();
            request.judge(job.wait().clone()?)
        })
        .await
    }

    /// Kills the CLI, waits until it has gone, and returns what it printed.
    pub async fn kill(self) -> Result<Output> {
        let job = Arc::clone(&self.job);
        job.stop();
        off_thread(move |_| {
            job.wait();
            job.output()
        })
        .await
    }

    /// Repeats `read` until it finds something, or has seen everything that the command printed.
    async fn read(
        &mut self,
        mut read: impl FnMut(&mut Self, bool) -> io::Result<Option<String>>,
    ) -> Result<Option<String>> {
        // `sandbox exec` starts the command only at the end of its input.
        lock(&self.input).take_if(|_| matches!(self.request.target, Recipient::Exec(_)));
        loop {
            let ended = self.job.result().is_some();
            let found = read(self, ended).map_err(Error::io(format!("read the output of `{}`", self.job.line)))?;
            match (found, self.job.result()) {
                (Some(line), _) => return Ok(Some(line)),
                (None, Some(Err(error))) if ended => return Err(error.clone()),
                (None, _) if ended => return Ok(None),
                (None, _) => off_thread(|_| std::thread::sleep(READ_INTERVAL)).await,
            }
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if !self.request.is_a_create() {
            self.job.stop();
        }
    }
}

impl fmt::Debug for Running {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Running").field("command", &self.job.line).finish_non_exhaustive()
    }
}
