//! The chart's gateway as the supervisor handles it: its replicas, their logs, and killing them.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use sandbox_harness_core::model::names::RunId;
use sandbox_harness_core::model::object::Object;
use sandbox_harness_core::model::pod::{is_going, is_ready};
use sandbox_harness_core::policy::lane::LaneOwnership;
use sandbox_harness_core::util::threads::lock;

use super::numbers::Numbers;
use super::replace::{await_replacement, kill_pods, log_of};
use super::{LOGS, REPLICA_LIST};
use crate::{Helm, pods};

pub struct ChartGateway {
    pub helm: Helm,
    pub ownership: LaneOwnership,
    /// Whether the lane was started with `--replicas`.
    pub has_replicas: bool,
    logs: PathBuf,
    numbers: Mutex<Numbers>,
    /// The number and the log's file of each Pod that has been replaced.
    replaced: Mutex<Vec<(usize, PathBuf)>>,
}

/// A Pod of the gateway.
pub struct Replica {
    pub number: usize,
    pub pod: Pod,
}

impl ChartGateway {
    pub fn new(helm: Helm, run: &RunId, folder: &Path, has_replicas: bool) -> Result<Self> {
        let ownership = LaneOwnership::private(run, &helm.namespace);
        let (logs, (numbers, replaced)) = (folder.join(LOGS), Default::default());
        fs::create_dir(&logs)?;
        let gateway = Self { helm, ownership, has_replicas, logs, numbers, replaced };
        gateway.replicas().map(|_| gateway)
    }

    /// Every Pod that runs the gateway now. During a rollout, two may have one number.
    pub fn replicas(&self) -> Result<Vec<Replica>> {
        // Of two lists, the older one must not be numbered last.
        let mut numbers = lock(&self.numbers);
        let pods = pods::serving(&self.helm.cluster, &self.helm.namespace)?;
        let objects = Vec::from_iter(pods.iter().map(Object::from));
        for (number, pod) in numbers.assign(&objects).into_iter().filter(|_| self.has_replicas) {
            let mut list = File::options().create(true).append(true).open(self.logs.join(REPLICA_LIST))?;
            writeln!(list, "{} is replica {number}", pod.name)?;
        }
        let replica = |(pod, object): (Pod, &Object)| Some(Replica { number: numbers.of(&object.uid)?, pod });
        Ok(pods.into_iter().zip(&objects).filter_map(replica).collect())
    }

    /// The number of the Pod with this UID.
    pub fn number_of(&self, uid: &str) -> Result<Option<usize>> {
        self.replicas().map(|_| lock(&self.numbers).of(uid))
    }

    /// The UID of the newest Pod that has this number and is ready.
    pub fn pod_of(&self, number: usize) -> Result<Option<String>> {
        let fitting = self.replicas()?.into_iter().filter(|it| it.number == number && is_ready(&it.pod));
        Ok(fitting.map(|it| Object::from(&it.pod)).max_by_key(|pod| pod.creation_timestamp).map(|pod| pod.uid))
    }

    /// Kills every replica, or `only` one, and waits for new Pods.
    pub fn restart(&self, only: Option<usize>) -> Result<()> {
        let (mut old, namespace) = (self.replicas()?, &self.helm.namespace);
        let count = old.iter().filter(|it| !is_going(&it.pod)).count();
        old.retain(|it| only.is_none_or(|only| only == it.number));
        ensure!(!old.is_empty(), "the gateway has no such Pod in namespace {namespace}");
        let old = self.keep_logs(old);
        kill_pods(&self.helm, &self.ownership, &old)?;
        let is_old = |pod: &Pod| old.iter().any(|old| old.metadata.uid == pod.metadata.uid);
        await_replacement(&self.helm, count.max(1), is_old)?;
        self.replicas().map(drop)
    }

    /// Saves the logs of `replicas`, which are about to go, and returns their Pods.
    pub fn keep_logs(&self, replicas: Vec<Replica>) -> Vec<Pod> {
        for Replica { number, pod } in &replicas {
            // A StatefulSet's Pods share one name.
            let Object { name, uid, .. } = Object::from(pod);
            let (kept, mut replaced) =
                ((*number, self.logs.join(format!("{name}.{uid:.8}.log"))), lock(&self.replaced));
            if log_of(&self.helm, pod).is_ok_and(|log| fs::write(&kept.1, log).is_ok()) && !replaced.contains(&kept) {
                replaced.push(kept);
            }
        }
        replicas.into_iter().map(|it| it.pod).collect()
    }

    /// The logs of the Pods that were replaced, and then of the present ones. With replicas, each line says whose it is.
    pub fn log(&self) -> Result<String> {
        let read = |(number, file): &(usize, PathBuf)| Ok((*number, fs::read_to_string(file)?));
        let mut logs = lock(&self.replaced).iter().map(read).collect::<Result<Vec<_>>>()?;
        for Replica { number, pod } in self.replicas()? {
            logs.push((number, log_of(&self.helm, &pod)?));
        }
        let lines = logs.iter().flat_map(|(number, log)| {
            let whose = if self.has_replicas { format!("[replica {number}] ") } else { String::new() };
            log.lines().map(move |line| format!("{whose}{line}\n"))
        });
        Ok(lines.collect())
    }
}
