//! What a run hears from its tests: their notices, and their output on its way to the user.
//!
//! The output passes through here for two reasons. Only libtest's list of failures says which tests of
//! one process failed, and a secret that a test prints has to be masked.

use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::sys::stat::Mode;
use rustix::fs::OFlags;
use rustix::termios::{OptionalActions, tcgetattr, tcgetwinsize, tcsetattr, tcsetwinsize};
use sandbox_harness_core::cleanup::run_end::command_lock;
use sandbox_harness_core::clients::settings::NOTICES_VARIABLE;
use sandbox_harness_core::util::process::terminal;
use sandbox_harness_core::util::redact::{StreamMasker, take_notice};
use sandbox_harness_core::util::threads::lock;
use tempfile::TempPath;

use sandbox_e2e_host::ui;
use sandbox_e2e_report::libtest::{FailureList, ListReader};

const INTERVAL: Duration = Duration::from_millis(5);
const MOST_AT_ONCE: u64 = 4 << 20;

const SHELLS: [&str; 5] = ["sh", "bash", "dash", "zsh", "fish"];
const DEBUGGERS: [&str; 4] = ["gdb", "lldb", "rust-gdb", "rust-lldb"];

/// Relays until it is dropped.
pub struct Relay {
    state: Arc<Mutex<Streams>>,
    /// A named pipe, so that no secret reaches the disk.
    pipe: TempPath,
}

struct Streams {
    notices: BufReader<File>,
    unfinished_notice: Vec<u8>,
    streams: Vec<Stream>,
    failures: Vec<FailureList>,
}

struct Stream {
    /// Where the command writes.
    from: File,
    to: File,
    masker: StreamMasker,
    lists: ListReader,
}

impl Stream {
    /// A read normally ends in `WouldBlock`, and keeps what came before.
    fn read(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        let _ = (&self.from).take(MOST_AT_ONCE).read_to_end(&mut bytes);
        bytes
    }

    /// Says whether anybody still reads the stream. If not, the command must find that out as it would without us.
    fn pass_on(&mut self, bytes: &[u8], is_last: bool) -> bool {
        let mut masked = self.masker.push(bytes, Instant::now());
        if is_last {
            masked.extend(self.masker.flush());
        }
        ui::write_all(&self.to, &masked).err().is_none_or(|error| error.kind() != io::ErrorKind::BrokenPipe)
    }

    /// Keeps the command's terminal as large as the user's.
    fn follow_size(&self) {
        let _ = tcgetwinsize(&self.to).and_then(|size| tcsetwinsize(&self.from, size));
    }
}

impl Relay {
    /// Makes the pipe for notices in the private `folder`.
    pub fn start(folder: &Path) -> Result<Self> {
        let make = |path: &Path| Ok(nix::unistd::mkfifo(path, Mode::S_IRUSR | Mode::S_IWUSR)?);
        let pipe = tempfile::Builder::new().suffix(".pipe").make_in(folder, make)?.into_temp_path();
        // With both ends open, it never reads as closed between two tests.
        let notices =
            File::options().read(true).write(true).custom_flags(OFlags::NONBLOCK.bits() as i32).open(&pipe)?;
        let (unfinished_notice, streams, failures) = Default::default();
        let state =
            Arc::new(Mutex::new(Streams { notices: BufReader::new(notices), unfinished_notice, streams, failures }));
        let weak = Arc::downgrade(&state);
        std::thread::spawn(move || {
            while let Some(was_idle) = weak.upgrade().map(|state| lock(&state).relay(false)) {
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
            lock(&self.state).streams.push(Stream {
                from: ours,
                to,
                masker: StreamMasker::default(),
                lists: ListReader::default(),
            });
            Ok(theirs)
        };
        let stdout = intercept(stdout)?;
        // One channel keeps the two in their order.
        command.stderr(if are_one { stdout.try_clone()? } else { intercept(stderr)? }).stdout(stdout);
        Ok(())
    }

    /// Takes in all that has arrived, and returns the lists of failures that libtest has printed.
    pub fn catch_up(&self) -> Vec<FailureList> {
        let mut state = lock(&self.state);
        state.relay(true);
        state.failures.clone()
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

impl Streams {
    /// Says whether there was no output. Unless this `is_last`, an unfinished line may be held back.
    fn relay(&mut self, is_last: bool) -> bool {
        let arrived = Vec::from_iter(self.streams.iter().map(Stream::read));
        // A test tells of a secret before it can print it.
        self.take_notices();
        let mut each = arrived.iter();
        self.streams.retain_mut(|stream| {
            let bytes = each.next().map_or(&[][..], Vec::as_slice);
            stream.follow_size();
            stream.lists.read(bytes, &mut self.failures);
            stream.pass_on(bytes, is_last)
        });
        arrived.iter().all(Vec::is_empty)
    }

    fn take_notices(&mut self) {
        while self.notices.read_until(b'\n', &mut self.unfinished_notice).is_ok_and(|length| length > 0) {
            serde_json::from_slice(&std::mem::take(&mut self.unfinished_notice)).into_iter().for_each(take_notice);
        }
    }
}
