//! A child process that cannot outstay its deadline.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::time::Duration;
use std::{fmt, io};

use rustix::process::{Pid, Signal, kill_process_group};
use wait_timeout::ChildExt;

use crate::util::deadline::Deadline;

const MOST_OUTPUT_MIB: u64 = 64;

/// How often a wait looks up to see whether it is still wanted.
const GLANCE: Duration = Duration::from_millis(50);

/// A running child, in a process group of its own, which is killed if this is dropped.
///
/// It writes to files, not pipes: nothing has to drain them, a grandchild cannot hold them open,
/// and the child survives its parent's death, as a create in flight must.
#[derive(Debug)]
pub struct Process {
    child: Child,
    stdout: File,
    stderr: File,
}

impl Process {
    /// Starts `command`, whose stdin the caller has set. It is consumed, so that the child is left
    /// as the only holder of that stdin.
    pub fn spawn(mut command: Command) -> io::Result<Self> {
        let (stdout, stderr) = (tempfile::tempfile()?, tempfile::tempfile()?);
        let child = command.process_group(0).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?).spawn()?;
        Ok(Self { child, stdout, stderr })
    }

    /// The id of its process group.
    pub(crate) fn group(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    /// Waits for its end. `None` means that the deadline passed or `give_up` said so.
    pub fn wait(&mut self, deadline: Deadline, mut give_up: impl FnMut() -> bool) -> io::Result<Option<ExitStatus>> {
        loop {
            let status = self.child.wait_timeout(deadline.remaining().min(GLANCE))?;
            check_size(&self.stdout).and(check_size(&self.stderr))?;
            if status.is_some() || deadline.passed() || give_up() {
                return Ok(status);
            }
        }
    }

    /// Signals its group, unless it has ended and the id may be another's by now.
    pub fn signal(&mut self, signal: Signal) {
        if matches!(self.child.try_wait(), Ok(None)) {
            let _ = kill_process_group(self.group(), signal);
        }
    }

    /// What it has printed so far, with its status if it has ended.
    pub fn output(&mut self) -> io::Result<Output> {
        let status = self.child.try_wait()?.and_then(|status| status.code());
        Ok(Output { status, stdout: read(&self.stdout)?, stderr: read(&self.stderr)? })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
        let _ = self.child.wait_timeout(Duration::from_secs(1));
    }
}

fn check_size(file: &File) -> io::Result<usize> {
    let size = file.metadata()?.len();
    if size > MOST_OUTPUT_MIB << 20 {
        return Err(io::Error::other(format!("it printed more than {MOST_OUTPUT_MIB} MiB; write that to a file")));
    }
    Ok(size as usize)
}

/// Reads by position, because the child shares the file's cursor.
fn read(file: &File) -> io::Result<Text> {
    let mut bytes = vec![0; check_size(file)?];
    file.read_exact_at(&mut bytes, 0)?;
    Ok(Text(String::from_utf8_lossy(&bytes).into_owned()))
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

/// How a command ended, and what it printed.
///
/// Each stream holds at most 64 MiB. Bytes that are not UTF-8 become U+FFFD: fetch binary data
/// with [`download`](crate::SandboxGuard::download).
#[derive(Clone, Debug)]
pub struct Output {
    status: Option<i32>,
    stdout: Text,
    stderr: Text,
}

/// Printed text, whose `Debug` form may end up in a log.
#[derive(Clone)]
struct Text(String);

impl fmt::Debug for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        crate::util::redact::redact(&self.0).fmt(f)
    }
}

impl Output {
    /// The exit status, or `None` if a signal ended the CLI.
    pub fn status(&self) -> Option<i32> {
        self.status
    }

    /// Whether the exit status is 0.
    pub fn success(&self) -> bool {
        self.status == Some(0)
    }

    /// Standard output.
    pub fn stdout(&self) -> &str {
        &self.stdout.0
    }

    /// Standard error.
    pub fn stderr(&self) -> &str {
        &self.stderr.0
    }

    /// Standard output, then standard error.
    pub(crate) fn combined(&self) -> String {
        [self.stdout(), self.stderr()].concat()
    }

    #[cfg(test)]
    pub(crate) fn new(status: i32, stdout: &str, stderr: &str) -> Self {
        Self { status: Some(status), stdout: Text(stdout.into()), stderr: Text(stderr.into()) }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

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
    fn a_shown_command_line_splits_into_the_same_words() {
        let words = ["sh", "-c", "echo 'a b' > $(x); \n", "", "env=dev"];
        assert_eq!(shlex::split(&shell_line(words)).unwrap(), words);
    }
}
