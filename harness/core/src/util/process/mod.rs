//! A child process that is killed at its deadline.

pub mod ancestors;
mod output;
pub mod terminal;

use std::borrow::Cow;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use wait_timeout::ChildExt;

pub use self::output::{Lines, Output, OutputFiles, quote, quote_under, unnamed_file};
use crate::util::deadline::Deadline;

/// How often a wait checks whether it should give up.
const CHECK_INTERVAL: Duration = Duration::from_millis(50);

/// A running child, in a process group of its own. Dropping this kills the group.
///
/// The child prints to files, not pipes: nothing has to drain them, a grandchild cannot hold them
/// open, and the child survives its parent's death, as a create in flight must.
#[derive(Debug)]
pub struct Process {
    child: Child,
    files: OutputFiles,
    /// Our end of the child's terminal, if it has one. Waiting copies from it to the stdout file.
    terminal: Option<File>,
}

impl Process {
    /// Starts `command`, whose stdin the caller has set. The command is consumed, so that the child
    /// is the only holder of that stdin.
    pub fn spawn(mut command: Command) -> io::Result<Self> {
        let files = OutputFiles::new()?;
        command.stdout(files.stdout.try_clone()?).stderr(files.stderr.try_clone()?);
        Ok(Self { child: command.process_group(0).spawn()?, files, terminal: None })
    }

    /// Starts `command` with a pseudo-terminal as all three of its streams.
    pub(crate) fn spawn_on_terminal(mut command: Command) -> io::Result<Self> {
        let (files, (ours, theirs)) = (OutputFiles::new()?, terminal::open()?);
        command.stdin(theirs.try_clone()?).stdout(theirs.try_clone()?).stderr(theirs);
        Ok(Self { child: command.process_group(0).spawn()?, files, terminal: Some(ours) })
    }

    /// The id of its process group.
    pub fn group(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    /// The files that it prints to.
    pub(crate) fn files(&self) -> OutputFiles {
        self.files.clone()
    }

    /// Waits for it to exit. Returns `None` if the deadline passes or `give_up` returns true first.
    pub fn wait(&mut self, deadline: Deadline, mut give_up: impl FnMut() -> bool) -> io::Result<Option<ExitStatus>> {
        loop {
            let status = self.child.wait_timeout(deadline.remaining().min(CHECK_INTERVAL))?;
            self.drain_terminal();
            self.files.check_size()?;
            if status.is_some() || deadline.passed() || give_up() {
                return Ok(status);
            }
        }
    }

    /// Signals its group. It does nothing once the child has exited, as the id may have been reused.
    pub fn signal(&mut self, signal: Signal) {
        if matches!(self.child.try_wait(), Ok(None)) {
            let _ = kill_process_group(self.group(), signal);
        }
    }

    /// What it has printed so far, with its status if it has exited.
    pub fn output(&mut self) -> io::Result<Output> {
        let status = self.child.try_wait()?.and_then(|status| status.code());
        self.files.read(status)
    }

    /// The copy normally ends in an error: `WouldBlock`, or `EIO` once the child has closed its end.
    fn drain_terminal(&self) {
        if let Some(terminal) = &self.terminal {
            let _ = io::copy(&mut terminal.take(1 << 20), &mut &*self.files.stdout);
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
        let _ = self.child.wait_timeout(Duration::from_secs(1));
    }
}

/// A command line that a shell would split into `words` again.
pub fn shell_line(words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> String {
    let quote = |word: &str| {
        let plain =
            !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_=/.,:@".contains(&byte));
        let quoted = if plain { Ok(Cow::from(word)) } else { shlex::try_quote(word) };
        quoted.map_or_else(|_| format!("{word:?}"), Cow::into_owned)
    };
    words.into_iter().map(|word| quote(&word.as_ref().to_string_lossy())).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shell(script: &str) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", script]).stdin(std::process::Stdio::null());
        command
    }

    #[test]
    fn a_hung_child_is_killed_with_its_descendants() {
        let (mut ours, theirs) = std::os::unix::net::UnixStream::pair().unwrap();
        ours.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
        let mut command = shell("exec 3<&0; sleep 600 & echo >&3; wait");
        command.stdin(std::os::fd::OwnedFd::from(theirs));
        let mut process = Process::spawn(command).unwrap();
        ours.read_exact(&mut [0]).unwrap();

        assert_eq!(process.wait(Deadline::after(Duration::from_millis(10)), || false).unwrap(), None);
        drop(process);
        assert_eq!(ours.read(&mut [0]).unwrap(), 0, "the grandchild still holds the socket");
    }

    #[test]
    fn endless_output_is_refused() {
        let mut process = Process::spawn(shell("cat /dev/zero")).unwrap();
        let error = process.wait(Deadline::after(Duration::from_secs(60)), || false).unwrap_err();
        assert_eq!(error.to_string(), "it printed more than 64 MiB; write that to a file");
    }

    #[test]
    fn a_child_on_a_terminal_sees_one_and_loses_no_output() {
        let mut process = Process::spawn_on_terminal(shell("test -t 0 -a -t 1 && seq 5000 >&2")).unwrap();
        assert!(process.wait(Deadline::after(Duration::from_secs(60)), || false).unwrap().unwrap().success());
        assert_eq!(process.output().unwrap().stdout().lines().count(), 5000);
    }

    #[test]
    fn a_shown_command_line_splits_into_the_same_words() {
        let words = ["sh", "-c", "echo 'a b' > $(x); \n", "", "env=dev"];
        assert_eq!(shlex::split(&shell_line(words)).unwrap(), words);
    }
}
