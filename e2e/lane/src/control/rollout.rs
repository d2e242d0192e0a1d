//! A test's changes to the gateway's release: `helm upgrade`, and `helm rollback` once that test has ended.

use std::fs;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use sandbox_harness_core::model::faults::protocol::{INSTALLED_FILE, UPGRADE_FILE};
use sandbox_harness_core::model::pod::{is_going, is_ready};
use tempfile::NamedTempFile;

use super::chart::ChartGateway;
use super::replace::{await_replacement, kill_pods};
use crate::helm::values_flags;
use crate::rendered::ChartInstall;
use crate::{RELEASE, diagnosis, pods};

/// By default Helm keeps ten revisions, and the lane goes back to its first.
const KEEP_HISTORY: &str = "--history-max=0";

/// What one connection to the control socket has done to the release.
#[derive(Default)]
pub struct Rollout {
    /// `None` while the release is as it was installed.
    changed: Option<Changed>,
    /// The test's values. Helm must not get them as arguments, which every user of the machine can read.
    values: Vec<NamedTempFile>,
}

struct Changed {
    now: ChartInstall,
    /// The gateway's Pods before the first change.
    before: Vec<Pod>,
}

impl Rollout {
    pub fn roll(&mut self, gateway: &ChartGateway, folder: &Path, values: &str) -> Result<()> {
        let mut chart_install =
            self.changed.as_ref().map_or_else(|| read(folder, INSTALLED_FILE), |it| Ok(it.now.clone()))?;
        let mut file = NamedTempFile::new_in(folder)?;
        file.write_all(values.as_bytes())?;
        chart_install.arguments.extend(values_flags(&[file.path().into()]));
        self.values.push(file);
        let rendered = gateway.helm.dry_run("upgrade", &chart_install.arguments)?;
        chart_install.facts.check_holds(&rendered.facts(&gateway.helm.namespace)?)?;
        self.apply(gateway, chart_install)
    }

    pub fn upgrade(&mut self, gateway: &ChartGateway, folder: &Path) -> Result<()> {
        let chart_install = read(folder, UPGRADE_FILE).ok().context(
            "there is nothing to upgrade to; start the lane with SANDBOX_E2E_UPGRADE_CHART or \
             SANDBOX_E2E_UPGRADE_IMAGE_TAG",
        )?;
        self.apply(gateway, chart_install)
    }

    fn apply(&mut self, gateway: &ChartGateway, chart_install: ChartInstall) -> Result<()> {
        let helm = &gateway.helm;
        helm.require_own_gateway(&gateway.ownership)?;
        let upgrade = helm.waiting(&["upgrade", RELEASE, KEEP_HISTORY]).args(&chart_install.arguments);
        let old = gateway.keep_logs(gateway.replicas()?);
        self.changed = Some(match self.changed.take() {
            Some(changed) => Changed { now: chart_install, ..changed },
            None => Changed { now: chart_install, before: old.iter().filter(|pod| !is_going(pod)).cloned().collect() },
        });
        diagnosis::run_watching_pods(upgrade, helm)?;
        let is_old = |pod: &Pod| has_template_of(&old, pod);
        let has_begun = !pods::serving(&helm.cluster, &helm.namespace)?.iter().all(is_old);
        ensure!(has_begun, "that changes nothing in the gateway's Pods, so none was replaced");
        await_replacement(helm, 1, is_old)?;
        gateway.replicas().map(drop)
    }

    pub fn roll_back(&mut self, gateway: &ChartGateway) -> Result<()> {
        let Some(Changed { before, .. }) = self.changed.take() else { return Ok(()) };
        let helm = &gateway.helm;
        let roll_back = || {
            helm.require_own_gateway(&gateway.ownership)?;
            let mut broken = gateway.keep_logs(gateway.replicas()?);
            helm.tool(&["rollback", RELEASE, "1", KEEP_HISTORY]).run()?;
            let is_changed = |pod: &Pod| !has_template_of(&before, pod);
            // A StatefulSet does not replace a Pod that never became ready.
            broken.retain(|pod| is_changed(pod) && !is_ready(pod));
            kill_pods(helm, &gateway.ownership, &broken)?;
            await_replacement(helm, before.len(), is_changed)?;
            gateway.replicas().map(drop)
        };
        roll_back().context("could not roll the gateway back, so the lane is not as it was")
    }
}

/// Whether `pod` was made from the same template as one of `pods`. A Deployment and a StatefulSet label it with a hash.
fn has_template_of(pods: &[Pod], pod: &Pod) -> bool {
    let hash = |pod: &Pod| ["pod-template-hash", "controller-revision-hash"].map(|key| pod.labels().get(key).cloned());
    pods.iter().any(|other| hash(other) == hash(pod))
}

fn read(folder: &Path, file: &str) -> Result<ChartInstall> {
    Ok(serde_json::from_slice(&fs::read(folder.join(file))?)?)
}
