//! What a run hears from its tests: their notices, and their output on its way to the user.
//!
//! The output passes through here for two reasons. Only libtest's list of failures says which tests of
//! one process failed, and a secret that a test prints has to be masked.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::fs::OFlags;
use rustix::termios::{OptionalActions, tcgetattr, tcgetwinsize, tcsetattr, tcsetwinsize};
use sandbox_harness_core::cleanup::run_end::command_lock;
use sandbox_harness_core::clients::environment::Environment;
use sandbox_harness_core::clients::settings::NOTICES_VARIABLE;
use sandbox_harness_core::util::process::terminal;
use sandbox_harness_core::util::redact::{Known, take_notice};
use sandbox_harness_core::util::tether::Notice;
use sandbox_harness_core::util::threads::lock;
use tempfile::TempPath;

use crate::sys::tool::Tool;

const INTERVAL: Duration = Duration::from_millis(5);
const MOST_AT_ONCE: u64 = 4 << 20;
const LONGEST_TEST_NAME: usize = 4096;

/// How long output that could be the beginning of a secret waits for the rest.
const LONGEST_HOLD: Duration = Duration::from_millis(500);

const SHELLS: [&str; 5] = ["sh", "bash", "dash", "zsh", "fish"];
const DEBUGGERS: [&str; 4] = ["gdb", "lldb", "rust-gdb", "rust-lldb"];

/// Relays until it is dropped.
pub struct Relay {
    state: Arc<Mutex<State>>,
    /// A named pipe, so that no secret reaches the disk.
    pipe: TempPath,
}

struct State {
    notices: BufReader<File>,
    unfinished_notice: Vec<u8>,
    /// The tests' own secrets. Masking by shape would garble output that the user has asked for.
    secrets: Known,
    streams: Vec<Stream>,
    failures: FailureList,
}

struct Stream<W = File> {
    /// Where the command writes.
    from: File,
    to: W,
    held: Vec<u8>,
    last_heard: Instant,
}

impl<W: Write> Stream<W> {
    /// A read can end inside a secret, so what could be the beginning of one is held back for a while.
    fn pass_on(&mut self, bytes: &[u8], secrets: &mut Known, longest_hold: Duration) {
        if !bytes.is_empty() {
            self.held = secrets.mask_secrets(&[&self.held, bytes].concat());
            self.last_heard = Instant::now();
        }
        let may_wait = !self.held.is_empty() && self.last_heard.elapsed() < longest_hold;
        let ready = self.held.len() - if may_wait { secrets.unfinished(&self.held) } else { 0 };
        // As everywhere, a closed stream must not stop the run.
        let _ = self.to.write_all(self.held.drain(..ready).as_slice());
    }
}

impl Relay {
    /// Makes the pipe for notices in the private `folder`.
    pub fn start(folder: &Path) -> Result<Self> {
        let make = |path: &Path| {
            Tool::new(&Environment::default(), "/usr/bin/mkfifo").args([path]).run().map_err(io::Error::other)
        };
        let pipe = tempfile::Builder::new().suffix(".pipe").make_in(folder, make)?.into_temp_path();
        // With both ends open, it never reads as closed between two tests.
        let notices =
            File::options().read(true).write(true).custom_flags(OFlags::NONBLOCK.bits() as i32).open(&pipe)?;
        let (unfinished_notice, secrets, streams, failures) = Default::default();
        let state = Arc::new(Mutex::new(State {
            notices: BufReader::new(notices),
            unfinished_notice,
            secrets,
            streams,
            failures,
        }));
        let weak = Arc::downgrade(&state);
        std::thread::spawn(move || {
            while let Some(was_idle) = weak.upgrade().map(|state| lock(&state).relay(LONGEST_HOLD)) {
                std::thread::sleep(if was_idle { INTERVAL } else { Duration::ZERO });
            }
        });
        Ok(Self { state, pipe })
    }

    /// Locks the file by which the tests know that the command is running. Once this is dropped, the
    /// watchdogs of shared sandboxes remove those.
    pub fn mark_running(&self) -> Result<(File, TempPath)> {
        let path = command_lock(&self.pipe);
        let file = File::create_new(&path).and_then(|file| file.lock().map(|()| file));
        Ok((file.with_context(|| format!("could not lock {}", path.display()))?, TempPath::try_from_path(path)?))
    }

    /// Sends the notices and the output of `command` through here. A debugger, and a shell with no
    /// arguments, are left the real terminal.
    pub fn attach(&self, command: &mut Command) -> Result<()> {
        command.env(NOTICES_VARIABLE, &self.pipe);
        let is_one_of = |names: &[&str]| names.iter().any(|name| Path::new(command.get_program()).ends_with(name));
        let is_interactive = is_one_of(&DEBUGGERS) || is_one_of(&SHELLS) && command.get_args().len() == 0;
        let stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        let stderr = File::from(io::stderr().as_fd().try_clone_to_owned()?);
        let identity = |file: &File| file.metadata().map(|found| (found.dev(), found.ino())).ok();
        let are_one = identity(&stdout) == identity(&stderr);

        let intercept = |to: File| -> Result<File> {
            if to.is_terminal() && is_interactive {
                return Ok(to);
            }
            let (ours, theirs) = channel_like(&to).context("could not relay the command's output")?;
            lock(&self.state).streams.push(Stream { from: ours, to, held: Vec::new(), last_heard: Instant::now() });
            Ok(theirs)
        };
        let stdout = intercept(stdout)?;
        // One channel keeps the two in their order.
        command.stderr(if are_one { stdout.try_clone()? } else { intercept(stderr)? }).stdout(stdout);
        Ok(())
    }

    /// Takes in all that has arrived, and returns the tests that libtest has listed as failed.
    pub fn catch_up(&self) -> BTreeSet<String> {
        let mut state = lock(&self.state);
        state.relay(Duration::ZERO);
        state.failures.names.clone()
    }
}

/// A terminal if `to` is one, and otherwise a pipe: our end, whose reads never block, and the command's.
fn channel_like(to: &File) -> io::Result<(File, File)> {
    if !to.is_terminal() {
        let (ours, theirs) = io::pipe()?;
        rustix::fs::fcntl_setfl(&ours, OFlags::NONBLOCK)?;
        return Ok((OwnedFd::from(ours).into(), OwnedFd::from(theirs).into()));
    }
    let (ours, theirs) = terminal::open()?;
    // The real terminal does the line endings.
    let mut modes = tcgetattr(&theirs)?;
    modes.make_raw();
    tcsetattr(&theirs, OptionalActions::Now, &modes)?;
    tcsetwinsize(&theirs, tcgetwinsize(to)?)?;
    Ok((ours, theirs))
}

impl State {
    /// Says whether there was no output.
    fn relay(&mut self, longest_hold: Duration) -> bool {
        // A read normally ends in `WouldBlock`, and keeps what came before.
        let read = |Stream { from, .. }: &Stream| {
            let mut bytes = Vec::new();
            let _ = from.take(MOST_AT_ONCE).read_to_end(&mut bytes);
            bytes
        };
        let arrived: Vec<_> = self.streams.iter().map(read).collect();
        // A test tells of a secret before it can print it.
        self.take_notices();
        for (bytes, stream) in arrived.iter().zip(&mut self.streams) {
            self.failures.read(bytes);
            stream.pass_on(bytes, &mut self.secrets, longest_hold);
        }
        arrived.iter().all(Vec::is_empty)
    }

    fn take_notices(&mut self) {
        while self.notices.read_until(b'\n', &mut self.unfinished_notice).is_ok_and(|length| length > 0) {
            let Ok(notice) = serde_json::from_slice(&std::mem::take(&mut self.unfinished_notice)) else { continue };
            if let Notice::Value(value, sensitivity) = &notice {
                self.secrets.add(value, *sensitivity);
            }
            take_notice(notice);
        }
    }
}

/// Reads the names under each `failures:` line of libtest's output.
#[derive(Default)]
struct FailureList {
    names: BTreeSet<String>,
    line: Vec<u8>,
    is_in_list: bool,
}

impl FailureList {
    fn read(&mut self, bytes: &[u8]) {
        for part in bytes.split_inclusive(|byte| *byte == b'\n') {
            self.line.extend(part.iter().take(LONGEST_TEST_NAME - self.line.len()));
            if part.ends_with(b"\n") {
                let line = String::from_utf8_lossy(&std::mem::take(&mut self.line)).trim_end().to_owned();
                let name = line.strip_prefix("    ").filter(|_| self.is_in_list);
                self.names.extend(name.map(String::from));
                self.is_in_list = name.is_some() || line == "failures:";
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_masked_however_the_output_is_split() {
        let (output, mut secrets) = ("a hunter2-h, hunt and hunter2-h; hun", Known::default());
        secrets.add("hunter2-h", sandbox_harness_core::util::tether::Sensitivity::Secret);
        for size in 1..=output.len() {
            let from = tempfile::tempfile().unwrap();
            let mut stream = Stream { from, to: Vec::new(), held: Vec::new(), last_heard: Instant::now() };
            output.as_bytes().chunks(size).for_each(|bytes| stream.pass_on(bytes, &mut secrets, Duration::MAX));
            stream.pass_on(&[], &mut secrets, Duration::ZERO);
            assert_eq!(stream.to, b"a [redacted], hunt and [redacted]; hun", "in parts of {size}");
        }
    }

    #[test]
    fn the_list_of_failures_is_read_however_the_output_is_split() {
        let output = "test a ... FAILED\n\nfailures:\n\n---- a stdout ----\n    indented\n\nfailures:\n    a\n    b::c\n\n    d\n";
        for size in 1..=output.len() {
            let mut list = FailureList::default();
            output.as_bytes().chunks(size).for_each(|bytes| list.read(bytes));
            assert_eq!(Vec::from_iter(list.names), ["a", "b::c"], "in parts of {size}");
        }
    }
}
