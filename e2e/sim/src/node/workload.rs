//! The processes of one Pod.

use std::fs::File;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitStatus, Stdio};

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{Container, Pod};
use kube::ResourceExt;
use tokio::process::{Child, Command};
use tokio::runtime::Handle;

use super::mounts::Mounts;
use super::proxy::Proxy;
use crate::behaviour::variable;
use crate::confinement;
use crate::objects::{ID_ANNOTATION, INTERCEPT_ANNOTATION};
use crate::protocol::Variables;
use crate::scratch::SandboxFiles;
use crate::scratch::{Ending, PodFiles, Scratch};

pub(super) struct Workload {
    uid: String,
    container: Container,
    pub(super) mounts: Mounts,
    pub(super) sandbox: SandboxFiles,
    pub(super) files: PodFiles,
    /// Whether its connections go to its proxy unasked. Otherwise it gets variables that name the proxy.
    intercepts: bool,
    running: Option<Running>,
}

struct Running {
    /// Leads the process group, and kills it when its stdin closes: on `Drop`, or if the node dies.
    leader: Child,
    proxy: Proxy,
}

impl Workload {
    pub(super) fn new(pod: &Pod, scratch: &Scratch) -> Result<Self> {
        let uid = pod.uid().unwrap_or_default();
        // The id names a folder, so only a real one will do.
        let id = pod.annotations().get(ID_ANNOTATION).filter(|id| uuid::Uuid::parse_str(id).is_ok());
        let sandbox = scratch.sandbox(id.unwrap_or(&uid));
        let files = sandbox.add_pod(&uid)?;
        let leader = Command::new("/bin/sh")
            .args(["-c", "read _; kill -s KILL 0"])
            .env_clear()
            .stdin(Stdio::piped())
            .process_group(0)
            .spawn()?;
        Ok(Self {
            uid,
            container: first_container(pod)?.clone(),
            mounts: Mounts::of(&sandbox),
            files,
            intercepts: pod.annotations().get(INTERCEPT_ANNOTATION).is_some_and(|value| value == "true"),
            running: Some(Running { leader, proxy: Proxy::start(sandbox.clone())? }),
            sandbox,
        })
    }

    pub(super) fn is_of(&self, pod: &Pod) -> bool {
        pod.metadata.uid.as_ref() == Some(&self.uid)
    }

    /// Starts the container's command, if it has one.
    pub(super) fn spawn_main(&self) -> Result<Option<Child>> {
        let open = |path| File::options().create(true).append(true).open(path);
        let (stdout, stderr) = (open(self.files.stdout())?, open(self.files.stderr())?);
        let Some(words) = self.container.command.as_ref().filter(|words| !words.is_empty()) else { return Ok(None) };
        let mut command = self.command(words, &Variables::new())?;
        self.spawn(command.stdin(Stdio::piped()).stdout(stdout).stderr(stderr)).map(Some)
    }

    /// Starts a [`command`](Self::command).
    pub(super) fn spawn(&self, command: &mut Command) -> Result<Child> {
        let (runtime, proxy) = (Handle::current(), self.running.as_ref().map(|running| running.proxy.address));
        // A program may open its own output again, as `/dev/stdout`.
        let writable = [&self.mounts.home, &self.mounts.tmp, &self.files.stdout(), &self.files.stderr()];
        confinement::within(&writable.map(AsRef::as_ref), || {
            let _runtime = runtime.enter();
            match proxy.filter(|_| self.intercepts) {
                #[cfg(target_os = "linux")]
                Some(proxy) => super::interception::spawn(command, proxy),
                _ => Ok(command.spawn()?),
            }
        })
    }

    /// Kills every process, and says whether the workload was still running.
    pub(super) fn end(&mut self, ending: Ending) -> bool {
        let was_running = self.running.take().is_some();
        if was_running && let Err(error) = self.files.record_ending(ending) {
            log!("node: {error:#}");
        }
        was_running
    }

    /// A command in the Pod's process group, with the Pod's environment and `extra`.
    pub(super) fn command(&self, words: &[String], extra: &Variables) -> Result<Command> {
        let Running { leader, proxy } = self.running.as_ref().context("the sandbox's Pod has ended")?;
        let group = leader.id().context("the sandbox's Pod has ended")?;
        let (program, arguments) = words.split_first().context("no command")?;

        let mut command = Command::new(self.mounts.on_host(program));
        command.args(arguments.iter().map(|word| self.mounts.on_host(word)));
        command.current_dir(&self.mounts.home).process_group(group.try_into()?);
        command.env_clear().env("HOME", &self.mounts.home).env("TMPDIR", &self.mounts.tmp);
        command.envs(variable("PATH").map(|path| ("PATH", path)));
        command.envs(proxy.variables().filter(|_| !self.intercepts));
        for entry in self.container.env.iter().flatten() {
            command.env(&entry.name, self.mounts.on_host(entry.value.as_deref().unwrap_or_default()));
        }
        command.envs(extra.iter().map(|(name, value)| (name, self.mounts.on_host(value))));
        Ok(command)
    }
}

pub(super) fn first_container(pod: &Pod) -> Result<&Container> {
    pod.spec.iter().flat_map(|spec| &spec.containers).next().context("the Pod has no container")
}

/// The status as a shell reports it.
pub(super) fn exit_code(status: ExitStatus) -> i32 {
    status.code().unwrap_or(128 + status.signal().unwrap_or_default())
}
