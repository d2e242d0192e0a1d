//! Stands in for a kubelet and for OpenShell's supervisor: a Pod is a process group, and its volume is a folder.

mod exec;
#[cfg(target_os = "linux")]
mod interception;
mod kubelet;
mod mounts;
mod port_forward;
mod proxy;
mod status;
mod workload;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use futures_util::StreamExt;
use k8s_openapi::api::core::v1::{Event, Pod};
use kube::ResourceExt;
use kube::api::{Api, DeleteParams, Preconditions};
use kube::runtime::watcher::Config;
use tokio::process::Child;
use tokio::time::{sleep, timeout};

use self::status::ContainerState;
use self::workload::{Workload, exit_code};
use crate::objects::{Kube, LINGER_ANNOTATION, NODE, RETRY_AFTER, changes, ensure, is_transient, patch};
use crate::scratch::{Ending, PodFiles, Scratch};

/// A Pod whose main process ends within this time is never reported as ready, as with the real supervisor.
const READINESS_DELAY: Duration = Duration::from_millis(400);
/// How long the node keeps trying a request while the API server is down.
const LONGEST_OUTAGE: Duration = Duration::from_secs(300);

struct Node {
    kube: Kube,
    scratch: Scratch,
    /// The latest workload of each Pod's namespace and name.
    workloads: Mutex<HashMap<(String, String), Workload>>,
}

pub(crate) async fn run(kube: Kube, scratch: Scratch) -> Result<()> {
    let node = Arc::new(Node { kube: kube.clone(), scratch, workloads: Mutex::default() });
    tokio::select! {
        result = exec::serve(Arc::clone(&node)) => result,
        result = kubelet::run(kube, Arc::clone(&node)) => result,
        () = node.follow_pods() => bail!("the node's watch ended"),
    }
}

impl Node {
    fn workloads(&self) -> MutexGuard<'_, HashMap<(String, String), Workload>> {
        self.workloads.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn files_of(&self, namespace: &str, pod: &str) -> Option<PodFiles> {
        self.workloads().get(&(namespace.into(), pod.into())).map(|workload| workload.files.clone())
    }

    async fn follow_pods(self: Arc<Self>) {
        let ours = Config::default().fields(&format!("spec.nodeName={NODE}"));
        let mut pods = pin!(changes(Api::<Pod>::all(self.kube.client.clone()), ours));
        while let Some((pod, gone)) = pods.next().await {
            let node = Arc::clone(&self);
            let is_known = self.workloads().get(&key(&pod)).is_some_and(|workload| workload.is_of(&pod));
            if gone {
                node.forget(&pod);
            } else if pod.metadata.deletion_timestamp.is_some() {
                tokio::spawn(async move { log_failure(&pod, node.terminate(&pod).await) });
            } else if let Some(waiting) = ContainerState::of_bad_image(&pod) {
                if pod.status.as_ref().is_none_or(|status| status.container_statuses.is_none()) {
                    tokio::spawn(async move { log_failure(&pod, node.report(&pod, waiting).await) });
                }
            } else if !is_known {
                let main = node.start(&pod);
                tokio::spawn(async move { log_failure(&pod, node.supervise(&pod, main).await) });
            }
        }
    }

    /// Starts a new Pod, and returns its main process if it has a command.
    fn start(&self, pod: &Pod) -> Result<Option<Child>> {
        let workload = Workload::new(pod, &self.scratch)?;
        let main = workload.spawn_main();
        if let Some(mut replaced) = self.workloads().insert(key(pod), workload) {
            replaced.end(Ending::Killed);
        }
        main
    }

    /// Reports the Pod's status until its main process ends.
    async fn supervise(&self, pod: &Pod, main: Result<Option<Child>>) -> Result<()> {
        let status = match main {
            Ok(None) => return self.report(pod, ContainerState::Running).await,
            Ok(Some(mut main)) => {
                // The real supervisor keeps the main process's stdin open, and `wait` would close it.
                let _stdin = main.stdin.take();
                if timeout(READINESS_DELAY, main.wait()).await.is_err() {
                    self.report(pod, ContainerState::Running).await?;
                }
                exit_code(main.wait().await?)
            }
            Err(error) => {
                log_failure(pod, Err(error));
                127
            }
        };
        if self.end(pod, Ending::Exited(status)) {
            self.report(pod, ContainerState::Exited(status)).await
        } else {
            Ok(())
        }
    }

    async fn report(&self, pod: &Pod, state: ContainerState) -> Result<()> {
        let (namespace, name) = key(pod);
        let (pods, events) = (self.kube.within::<Pod>(&namespace), self.kube.within::<Event>(&namespace));
        let (status, event) = state.status_and_event(pod)?;
        let (patched, noted) =
            tokio::join!(retrying(|| patch(&pods, &name, status.clone())), retrying(|| ensure(&events, event.clone())));
        patched.and(noted).map(drop)
    }

    async fn terminate(&self, pod: &Pod) -> Result<()> {
        let linger = pod.annotations().get(LINGER_ANNOTATION).and_then(|text| humantime::parse_duration(text).ok());
        sleep(linger.unwrap_or_default()).await;
        self.end(pod, Ending::Killed);
        let (namespace, name) = key(pod);
        let pods = self.kube.within::<Pod>(&namespace);
        let now = DeleteParams::default()
            .grace_period(0)
            .preconditions(Preconditions { uid: pod.uid(), resource_version: None });
        retrying(|| async { Ok(pods.delete_opt(&name, &now).await?) }).await.map(drop)
    }

    fn forget(&self, pod: &Pod) {
        self.end(pod, Ending::Killed);
        if let Entry::Occupied(entry) = self.workloads().entry(key(pod))
            && entry.get().is_of(pod)
        {
            entry.remove().sandbox.remove_if_unused();
        }
    }

    /// Kills the Pod's processes, and says whether it was still running.
    fn end(&self, pod: &Pod, ending: Ending) -> bool {
        self.workloads().get_mut(&key(pod)).is_some_and(|workload| workload.is_of(pod) && workload.end(ending))
    }
}

/// Repeats a request until the API server accepts or rejects it.
async fn retrying<T, F: Future<Output = Result<T>>>(request: impl Fn() -> F) -> Result<T> {
    let began = Instant::now();
    loop {
        match request().await {
            Err(error) if is_transient(&error) && began.elapsed() < LONGEST_OUTAGE => log!("node: {error:#}"),
            result => return result,
        }
        sleep(RETRY_AFTER).await;
    }
}

fn key(pod: &Pod) -> (String, String) {
    (pod.namespace().unwrap_or_default(), pod.name_any())
}

fn log_failure(pod: &Pod, result: Result<()>) {
    if let Err(error) = result {
        log!("node: {}: {error:#}", pod.name_any());
    }
}
