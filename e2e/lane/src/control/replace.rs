//! Killing the gateway's Pods, and waiting until those that replace them do its whole work.

use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Pod;
use sandbox_harness_core::model::object::Object;
use sandbox_harness_core::model::pod::is_ready;
use sandbox_harness_core::model::upstream::chart::election;
use sandbox_harness_core::policy::lane::LaneOwnership;
use sandbox_harness_core::util::deadline::Deadline;

use crate::Helm;
use crate::pods::serving;
use sandbox_e2e_host::interrupt;
use sandbox_e2e_host::tool::until;

const REPLACEMENT: Duration = Duration::from_secs(300);

/// Kills the gateway's `pods`, provided that it is still the lane's own.
pub fn kill_pods(helm: &Helm, ownership: &LaneOwnership, pods: &[Pod]) -> Result<()> {
    let release = helm.require_own_gateway(ownership)?;
    for pod in pods.iter().map(Object::from) {
        helm.cluster
            .kill(&ownership.for_part(&release, &pod, &[]).with_context(|| format!("{pod} was left alone"))?)?;
    }
    Ok(())
}

/// Waits until no Pod `is_old`, and there are at least `count`, which are all ready, and one of which leads.
pub fn await_replacement(helm: &Helm, count: usize, is_old: impl Fn(&Pod) -> bool) -> Result<()> {
    let pods = until("a new Pod of the gateway to be ready", REPLACEMENT, || {
        let pods = serving(&helm.cluster, &helm.namespace)?;
        Ok((pods.len() >= count && pods.iter().all(|pod| !is_old(pod) && is_ready(pod))).then_some(pods))
    })?;
    if pods.iter().any(election::is_candidate) {
        // Until then nobody watches the Sandboxes, and the next test's delete would leave a record. Where the log
        // does not tell, the deadline outlasts the old leader's lease.
        let leads = |pod| log_of(helm, pod).is_ok_and(|log| log.contains(election::WON));
        Deadline::after(election::LONGEST).ticks().any(|()| interrupt::check().is_err() || pods.iter().any(leads));
    }
    Ok(interrupt::check()?)
}

pub fn log_of(helm: &Helm, pod: &Pod) -> Result<String> {
    helm.kubectl().args(["logs", &Object::from(pod).name]).run()
}
