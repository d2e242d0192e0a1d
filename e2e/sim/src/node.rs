//! Stands in for a kubelet: a Pod is a process group, and its volume is a folder.

use std::collections::HashMap;
use std::fs::File;
use std::io::{Read, Seek};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use futures_util::StreamExt;
use k8s_openapi::api::core::v1::{Container, Event, Pod};
use kube::ResourceExt;
use kube::api::{Api, DeleteParams, Preconditions};
use kube::runtime::watcher::Config;
use regex_lite::{Captures, Regex};
use serde_json::json;
use tokio::process::{Child, Command};
use tokio::sync::Mutex;

use crate::behaviour::variable;
use crate::objects::{Kube, LINGER_ANNOTATION, NODE, changes, ensure, patch};
use crate::protocol::{Executed, Location};

/// A main process that ends within this time was never ready, as its supervisor would have it.
const READINESS_DELAY: Duration = Duration::from_millis(400);

/// What the last workload of a Pod's name is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    Running,
    Exited,
    Killed,
}

struct Workload {
    uid: String,
    state: State,
    container: Container,
    location: Location,
    /// Leads the process group, and kills it when its stdin closes: on `Drop`, or if the daemon dies.
    leader: Option<Child>,
}

pub(crate) struct Node {
    kube: Kube,
    scratch: PathBuf,
    /// By the Pod's namespace and name.
    workloads: Mutex<HashMap<(String, String), Workload>>,
}

impl Node {
    pub(crate) fn new(kube: Kube, scratch: &Path) -> Arc<Self> {
        Arc::new(Self { kube, scratch: scratch.into(), workloads: Mutex::default() })
    }

    pub(crate) async fn run(self: Arc<Self>) {
        let ours = Config::default().fields(&format!("spec.nodeName={NODE}"));
        let mut pods = pin!(changes(Api::<Pod>::all(self.kube.client.clone()), ours));
        while let Some((pod, gone)) = pods.next().await {
            let node = Arc::clone(&self);
            if gone {
                node.kill(&pod).await;
            } else if pod.metadata.deletion_timestamp.is_some() {
                tokio::spawn(async move { log_failure(&pod, node.terminate(&pod).await) });
            } else if let Some(main) = node.admit(&pod).await.transpose() {
                tokio::spawn(async move { log_failure(&pod, node.supervise(&pod, main).await) });
            }
        }
    }

    /// Starts a Pod that is new, and yields its main process, if it names one.
    async fn admit(&self, pod: &Pod) -> Result<Option<Option<Child>>> {
        let (uid, mut workloads) = (pod.uid().unwrap_or_default(), self.workloads.lock().await);
        if workloads.get(&key(pod)).is_some_and(|workload| workload.uid == uid) {
            return Ok(None);
        }
        let volume = pod.owner_references().first().map_or(&uid, |owner| &owner.uid);
        let location = Location { home: self.scratch.join(volume), log: self.scratch.join(format!("{uid}.log")) };
        std::fs::create_dir_all(&location.home)?;
        let log = File::create(&location.log)?;
        let container = pod.spec.iter().flat_map(|spec| &spec.containers).next().context("no container")?.clone();
        let leader =
            Command::new("sh").args(["-c", "read _; kill -s KILL 0"]).stdin(Stdio::piped()).process_group(0).spawn()?;

        let workload = Workload { uid, state: State::Running, container, location, leader: Some(leader) };
        let main = workload.container.command.as_ref().filter(|command| !command.is_empty());
        let main = main.map(|command| Ok(workload.command(command)?.stdout(log.try_clone()?).stderr(log).spawn()?));
        workloads.insert(key(pod), workload);
        main.transpose().map(Some)
    }

    /// Reports the Pod's status until its main process ends.
    async fn supervise(&self, pod: &Pod, main: Result<Option<Child>>) -> Result<()> {
        let mut main = match main {
            Ok(Some(main)) => main,
            Ok(None) => return self.report(pod, None).await,
            Err(error) => return self.report(pod, Some(127)).await.and(Err(error)),
        };
        if tokio::time::timeout(READINESS_DELAY, main.wait()).await.is_err() {
            self.report(pod, None).await?;
        }
        let status = code(main.wait().await?);
        if self.end(pod, State::Exited).await { self.report(pod, Some(status)).await } else { Ok(()) }
    }

    async fn report(&self, pod: &Pod, exit: Option<i32>) -> Result<()> {
        let (phase, reason, state) = match exit {
            None => ("Running", "Started", json!({ "running": {} })),
            Some(0) => ("Succeeded", "Completed", json!({ "terminated": { "exitCode": 0 } })),
            Some(code) => ("Failed", "Error", json!({ "terminated": { "exitCode": code } })),
        };
        let container = pod.spec.iter().flat_map(|spec| &spec.containers).next().context("no container")?;
        let status = json!({
            "phase": phase,
            "conditions": [{ "type": "Ready", "status": if exit.is_none() { "True" } else { "False" } }],
            "containerStatuses": [{
                "name": container.name, "image": container.image, "imageID": "",
                "ready": exit.is_none(), "restartCount": 0, "state": state,
            }],
        });
        let (namespace, name) = key(pod);
        let event = json!({
            "metadata": { "name": format!("{}.{}", pod.uid().unwrap_or_default(), reason.to_lowercase()) },
            "involvedObject": { "kind": "Pod", "namespace": namespace, "name": name, "uid": pod.uid() },
            "type": "Normal", "reason": reason, "message": format!("container {} is {phase} on the simulated node", container.name),
            "lastTimestamp": humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
        });
        let (pods, events) = (self.kube.within::<Pod>(&namespace), self.kube.within::<Event>(&namespace));
        let status = json!({ "metadata": { "uid": pod.uid() }, "status": status });
        tokio::try_join!(patch(&pods, &name, status), ensure(&events, event)).map(drop)
    }

    async fn terminate(&self, pod: &Pod) -> Result<()> {
        let linger = pod.annotations().get(LINGER_ANNOTATION).and_then(|text| humantime::parse_duration(text).ok());
        tokio::time::sleep(linger.unwrap_or_default()).await;
        self.kill(pod).await;
        let (namespace, name) = key(pod);
        let now = DeleteParams::default()
            .grace_period(0)
            .preconditions(Preconditions { uid: pod.uid(), resource_version: None });
        Ok(self.kube.within::<Pod>(&namespace).delete_opt(&name, &now).await.map(drop)?)
    }

    async fn kill(&self, pod: &Pod) {
        self.end(pod, State::Killed).await;
    }

    /// Ends the Pod's processes, and says whether they were still running.
    async fn end(&self, pod: &Pod, state: State) -> bool {
        let mut workloads = self.workloads.lock().await;
        let running = workloads
            .get_mut(&key(pod))
            .filter(|found| Some(&found.uid) == pod.metadata.uid.as_ref() && found.leader.is_some());
        running.map(|workload| (workload.state, workload.leader) = (state, None)).is_some()
    }

    pub(crate) async fn state(&self, namespace: &str, pod: &str) -> Option<State> {
        self.workloads.lock().await.get(&(namespace.into(), pod.into())).map(|workload| workload.state)
    }

    pub(crate) async fn locate(&self, namespace: &str, pod: &str) -> Option<Location> {
        self.workloads.lock().await.get(&(namespace.into(), pod.into())).map(|workload| workload.location.clone())
    }

    pub(crate) async fn exec(
        &self,
        namespace: &str,
        pod: &str,
        command: &[String],
        timeout: Duration,
    ) -> Result<Executed> {
        let (mut stdout, mut stderr) = (tempfile::tempfile_in(&self.scratch)?, tempfile::tempfile_in(&self.scratch)?);
        let (spawned, home) = {
            let workloads = self.workloads.lock().await;
            let workload = workloads.get(&(namespace.into(), pod.into())).context("the sandbox has no Pod")?;
            let spawned = workload
                .command(command)?
                .stdout(stdout.try_clone()?)
                .stderr(stderr.try_clone()?)
                .kill_on_drop(true)
                .spawn();
            (spawned, workload.location.home.to_string_lossy().into_owned())
        };
        let Ok(mut child) = spawned else {
            return Ok(Executed {
                status: 127,
                stdout: String::new(),
                stderr: format!("{}: command not found\n", command[0]),
            });
        };
        let status = tokio::time::timeout(timeout, child.wait()).await.map_or(Ok(124), |status| status.map(code))?;
        let text = |file: &mut File| {
            let mut bytes = Vec::new();
            file.rewind().and_then(|()| file.read_to_end(&mut bytes))?;
            anyhow::Ok(String::from_utf8_lossy(&bytes).replace(&home, "/sandbox"))
        };
        Ok(Executed { status, stdout: text(&mut stdout)?, stderr: text(&mut stderr)? })
    }
}

impl Workload {
    /// A command in the Pod's process group. `/sandbox` in its words means the Pod's folder.
    fn command(&self, words: &[String]) -> Result<Command> {
        let group = self.leader.as_ref().and_then(Child::id).context("the sandbox's Pod has ended")?;
        let (home, root) = (&self.location.home, Regex::new(r"(^|[^\w./-])/sandbox($|[^\w.-])")?);
        let mut words = words.iter().map(|word| {
            root.replace_all(word, |found: &Captures| format!("{}{}{}", &found[1], home.display(), &found[2]))
                .into_owned()
        });
        let mut command = Command::new(words.next().context("no command")?);
        let env =
            self.container.env.iter().flatten().map(|entry| (&entry.name, entry.value.as_deref().unwrap_or_default()));
        command.args(words).current_dir(home).stdin(Stdio::null()).process_group(group.try_into()?);
        command.env_clear().env("HOME", home).envs(variable("PATH").map(|path| ("PATH", path))).envs(env);
        Ok(command)
    }
}

fn key(pod: &Pod) -> (String, String) {
    (pod.namespace().unwrap_or_default(), pod.name_any())
}

fn code(status: ExitStatus) -> i32 {
    status.code().unwrap_or(128 + status.signal().unwrap_or_default())
}

fn log_failure(pod: &Pod, result: Result<()>) {
    if let Err(error) = result {
        eprintln!("node: {}: {error:#}", pod.name_any());
    }
}
