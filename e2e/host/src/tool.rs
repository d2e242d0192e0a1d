//! Runs other programs: tools that end, such as `helm`, and servers. Neither outlives this process.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rustix::process::Signal;
use sandbox_harness_core::clients::environment::Environment;
use sandbox_harness_core::util::deadline::{Deadline, brief};
use sandbox_harness_core::util::process::{Process, shell_line};
use sandbox_harness_core::util::redact::redact;
use sandbox_harness_core::util::text::strip_ansi;
use sandbox_harness_core::util::threads::lock;

use crate::reaper::Reaper;
use crate::{interrupt, ui};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

/// Lets an interrupted Helm record its failure, so that the release can be uninstalled.
const GRACE: Duration = Duration::from_secs(10);
const QUOTED_LINES: usize = 15;

static CHILDREN_STDIN: Mutex<Option<File>> = Mutex::new(None);

/// Gives every later tool and server the empty file `stdin`. If it is locked, the lock shows
/// whether any of them is still running after this process has died.
pub fn give_children(stdin: Option<File>) {
    *lock(&CHILDREN_STDIN) = stdin;
}

/// A program to run.
pub struct Tool {
    command: Command,
    timeout: Duration,
}

impl Tool {
    pub fn new(environment: &Environment, program: impl AsRef<OsStr>) -> Self {
        let mut command = environment.command(program);
        // A user's preferences for kubectl and Helm would change what those do or print for the lane.
        command.env("KUBERC", "off").env_remove("HELM_DEBUG");
        let stdin = lock(&CHILDREN_STDIN).as_ref().and_then(|file| file.try_clone().ok());
        command.stdin(stdin.map_or(Stdio::null(), Stdio::from));
        Self { command, timeout: DEFAULT_TIMEOUT }
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(args);
        self
    }

    /// Makes it a server of the local lane, which works in `folder`.
    pub fn serving_from(mut self, folder: &Path) -> Self {
        for (name, _) in std::env::vars_os().filter(|(name, _)| misleads_a_server(&name.to_string_lossy())) {
            self.command.env_remove(name);
        }
        self.command.current_dir(folder);
        self
    }

    pub fn within(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Returns its stdout. A failure quotes the end of what it printed.
    pub fn run(self) -> Result<String> {
        self.run_while(|| Ok(()))
    }

    /// Like [`run`](Self::run), but ends the program as soon as `check` fails, and returns that error.
    pub fn run_while(self, mut check: impl FnMut() -> Result<()>) -> Result<String> {
        interrupt::check()?;
        let line = shell_line([self.command.get_program()].into_iter().chain(self.command.get_args()));
        let deadline = Deadline::after(self.timeout);
        let mut process = Process::spawn(self.command).with_context(|| format!("could not run `{line}`"))?;
        let _reaper = Reaper::ending_group(process.group())?;
        let mut checked = Ok(());
        let status = process.wait(deadline, || {
            checked = interrupt::check().map_err(Into::into).and_then(|()| check());
            checked.is_err()
        })?;
        if status.is_none() {
            process.signal(Signal::TERM);
            process.wait(Deadline::after(GRACE), || false)?;
            checked?;
        }
        let output = process.output()?;
        let said = last_lines(&[output.stdout(), output.stderr()].concat());
        match status {
            Some(status) if status.success() => Ok(output.stdout().into()),
            Some(status) => bail!("`{line}` failed ({status})\n  {said}"),
            None => bail!("`{line}` did not end within {}\n  {said}", brief(self.timeout)),
        }
    }

    /// Starts it as a server that appends to `log`.
    pub fn serve(mut self, log: PathBuf) -> Result<Server> {
        let open = || File::options().create(true).append(true).open(&log);
        let (reaper, stdout) = (Reaper::killing_its_group()?, open()?);
        let spawned = reaper.enlist(&mut self.command).stdout(stdout).stderr(open()?).spawn();
        let child = spawned.with_context(|| format!("could not run {}", self.command.get_program().display()))?;
        Ok(Server { child, log, reaper })
    }
}

/// etcd and Kubernetes take settings from such variables, which a user may have for servers of their own. And no
/// proxy can reach this machine's loopback.
fn misleads_a_server(variable: &str) -> bool {
    let name = variable.to_uppercase();
    ["ETCD_", "KUBE_", "KUBERNETES_"].iter().any(|start| name.starts_with(start)) || name.ends_with("_PROXY")
}

/// A server, which is killed when this is dropped, or if this process dies.
pub struct Server {
    child: Child,
    pub log: PathBuf,
    reaper: Reaper,
}

impl Server {
    /// Fails, with the end of its log, if it has exited.
    pub fn check(&mut self) -> Result<()> {
        let Some(status) = self.child.try_wait()? else { return Ok(()) };
        let said = last_lines(&self.output());
        bail!("{} exited ({status})\n  {said}", self.log.file_stem().unwrap_or_default().display())
    }

    pub fn output(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.log).unwrap_or_default()).into_owned()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.reaper.signal_group(Signal::KILL);
        let _ = self.child.wait();
    }
}

/// The end of `text`, ready to follow a line break and two spaces.
pub fn last_lines(text: &str) -> String {
    let text = redact(&strip_ansi(&without_go_frames(text)));
    let lines: Vec<_> = text.trim().lines().collect();
    ui::indent(&lines[lines.len().saturating_sub(QUOTED_LINES)..].join("\n"))
}

/// A Go stack trace, as kubeadm's, would crowd out its error. Each frame is a function and then its place.
fn without_go_frames(text: &str) -> String {
    let mut kept = Vec::new();
    for line in text.lines() {
        match line.starts_with('\t') && (line.contains(".go:") || line.contains(".s:")) {
            true => drop(kept.pop()),
            false => kept.push(line),
        }
    }
    kept.join("\n")
}

/// Polls until `ready` yields a value. Its errors are final; so are the deadline and an interrupt.
pub fn until<T>(awaited: &str, timeout: Duration, mut ready: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let deadline = Deadline::after(timeout);
    // Longer pauses would add to every start of a lane.
    for () in deadline.ticks_at_least_every(Duration::from_millis(50)) {
        interrupt::check()?;
        if let Some(value) = ready()? {
            return Ok(value);
        }
    }
    Err(deadline.missed(awaited).into())
}

/// A loopback port that is free just now.
pub fn free_port() -> Result<u16> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?.port())
}

/// This program's path. It is read only once, because Linux renames it when a build replaces the file.
pub fn own_program() -> Result<PathBuf> {
    static PATH: OnceLock<Option<PathBuf>> = OnceLock::new();
    PATH.get_or_init(|| std::env::current_exe().ok()).clone().context("could not find this program's own path")
}

/// The command line that runs this program again with `arguments`.
pub fn own_command(arguments: impl IntoIterator<Item = impl Into<OsString>>) -> Result<Vec<OsString>> {
    Ok([own_program()?.into()].into_iter().chain(arguments.into_iter().map(Into::into)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_go_stack_trace_does_not_hide_its_error() {
        let trace = "main.main\n\tk8s.io/kubeadm.go:25\n".repeat(QUOTED_LINES);
        let said = format!("starting\nerror: an old API\n{trace}runtime.goexit\n\truntime/asm_amd64.s:1693\n");
        assert_eq!(last_lines(&said), "starting\n  error: an old API");
    }
}
