//! The checks of a cluster that is already there.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec};
use k8s_openapi::apimachinery::pkg::version::Info;
use sandbox_harness_core::clients::cli::Cli;
use sandbox_harness_core::clients::environment::Environment;
use sandbox_harness_core::clients::kubernetes::Cluster;
use sandbox_harness_core::util::deadline::Deadline;
use sandbox_harness_core::util::threads::parallel;

use super::{Checks, refuse_existing_release};
use crate::cluster::agent_sandbox;
use crate::gateway::openshift::is_openshift;
use crate::state::in_cluster;
use crate::{Config, GatewaySource, Lane, Plan, leftovers};

/// A context that does not answer within this time is reported, not waited for.
const REACH: Duration = Duration::from_secs(20);

/// Verbs on a resource, written as kubectl's `resource.group`.
struct Need(&'static str, &'static str, Reach);

#[derive(Clone, Copy)]
enum Reach {
    Namespace,
    Cluster,
}

const TO_AUDIT: &[Need] = &[
    Need("list watch delete", "sandboxes.agents.x-k8s.io", Reach::Namespace),
    Need("list watch", "pods", Reach::Namespace),
];

const FOR_THE_REST: &[Need] = &[
    Need("list create patch delete", "leases.coordination.k8s.io", Reach::Namespace),
    Need("list watch", "persistentvolumeclaims", Reach::Namespace),
    Need("list watch", "services", Reach::Namespace),
    Need("list watch", "secrets", Reach::Namespace),
    Need("list watch", "networkpolicies.networking.k8s.io", Reach::Namespace),
    Need("list watch", "deployments.apps", Reach::Namespace),
    Need("list watch", "replicasets.apps", Reach::Namespace),
    Need("list", "events", Reach::Namespace),
    Need("get", "pods/log", Reach::Namespace),
];

const FOR_REPLICAS: &[Need] = &[
    Need("create", "deployments.apps", Reach::Namespace),
    Need("list create delete", "serviceaccounts", Reach::Namespace),
    Need("create delete", "pods", Reach::Namespace),
    Need("delete", "services", Reach::Namespace),
];

const TO_INSTALL: &[Need] = &[
    Need("create", "statefulsets.apps", Reach::Namespace),
    Need("list create", "services", Reach::Namespace),
    Need("create", "jobs.batch", Reach::Namespace),
    Need("list create delete", "secrets", Reach::Namespace),
    Need("list create patch delete", "configmaps", Reach::Namespace),
    Need("create", "rolebindings.rbac.authorization.k8s.io", Reach::Namespace),
    Need("get create", "pods/portforward", Reach::Namespace),
    Need("create delete", "clusterroles.rbac.authorization.k8s.io", Reach::Cluster),
    Need("create delete", "clusterrolebindings.rbac.authorization.k8s.io", Reach::Cluster),
];

impl Checks {
    pub(super) fn cluster(&mut self, plan: &Plan, config: &Config, for_doctor: bool) {
        let settings = &config.settings;
        let reached = Cluster::new(settings).map_err(anyhow::Error::from).and_then(|cluster| {
            let cluster = cluster.context("no context is named")?;
            Ok((cluster.by(Deadline::after(REACH.min(settings.delete_timeout))).get_typed("/version")?, cluster))
        });
        let remedy = "check OPENSHELL_E2E_KUBE_CONTEXT and KUBECONFIG, and that you are logged in";
        let describe =
            |(version, cluster): &(Info, Cluster)| format!("{}, Kubernetes {}", cluster.context(), version.git_version);
        let Some((_, cluster)) = self.require("context", reached, Some(remedy), describe) else { return };
        let (namespace, installs) = (&settings.namespace, plan.gateway == GatewaySource::Chart);

        self.require("Sandbox API", sandbox_api(&cluster, plan, &settings.environment), None, String::clone);
        if for_doctor {
            self.kernels_of_nodes(&cluster);
        }
        let needs = TO_AUDIT.iter().chain(if installs { TO_INSTALL } else { &[] });
        let needs = needs.chain(if plan.replicas.is_some() { FOR_REPLICAS } else { &[] });
        let remedy = if installs {
            "installing the chart takes a cluster administrator; otherwise use --lane attach"
        } else {
            "apply deploy/role.yaml"
        };
        self.expect("permissions", permitted(&cluster, namespace, needs).map(|()| "enough to run".into()), remedy);
        if let Err(error) = permitted(&cluster, namespace, FOR_THE_REST.iter()) {
            self.warn(
                "permissions",
                format!("{error:#}"),
                "apply deploy/role.yaml, or do without a Lease, those audits and that evidence",
            );
        }

        if !installs {
            self.reclaim_policy(&cluster);
            if let Ok(cli) = Cli::new(settings) {
                let listed = cli.by(Deadline::after(Duration::from_secs(30))).run(["sandbox", "list"]);
                self.expect(
                    "gateway",
                    listed.map(|_| "reachable".into()),
                    "start it, or name it in OPENSHELL_GATEWAY_ENDPOINT or OPENSHELL_GATEWAY",
                );
            }
            return;
        }
        if plan.lane == Lane::Openshift {
            let detected = is_openshift(&cluster).and_then(|is| {
                is.then(|| "detected".to_owned())
                    .context("the cluster does not serve security.openshift.io, so it is not OpenShift")
            });
            self.expect("OpenShift", detected, "use --lane kubernetes");
        }
        self.storage(&cluster, &settings.environment);
        self.reclaim_policy(&cluster);
        if for_doctor && self.failures().all(|check| !["helm", "permissions"].contains(&check.name)) {
            self.release(plan, config, &cluster);
        }
    }

    fn release(&mut self, plan: &Plan, config: &Config, cluster: &Cluster) {
        match in_cluster::list(cluster, &config.settings.namespace).map(|mut lanes| lanes.pop()) {
            Ok(Some(lane)) => self.warn(
                "release",
                format!("run {} has a lane in namespace {}", lane.run, lane.namespace),
                "`run` uses that lane if it is up on this machine, and removes it if its run is dead",
            ),
            lanes => {
                let free = lanes.and_then(|_| refuse_existing_release(plan, config));
                self.require("release", free, None, |()| "none yet".into());
            }
        }
    }
}

pub fn sandbox_api(cluster: &Cluster, plan: &Plan, environment: &Environment) -> Result<String> {
    if plan.gateway == GatewaySource::Chart && !leftovers::serves_sandboxes(cluster)? {
        return Ok("not served; Agent Sandbox will be installed".into());
    }
    agent_sandbox::check_version(cluster, environment)?;
    let served = cluster.sandbox_kind()?.group_and_version().1;
    ensure!(
        plan.api.is_none_or(|api| api.to_string() == served),
        "on this cluster the gateway uses the Sandbox API {served}; leave out --sandbox-api"
    );
    Ok(served.into())
}

fn permitted<'a>(cluster: &Cluster, namespace: &str, needs: impl Iterator<Item = &'a Need>) -> Result<()> {
    let questions = needs.flat_map(|Need(verbs, what, reach)| verbs.split(' ').map(move |verb| (verb, *what, *reach)));
    let denied = parallel(questions, |(verb, what, reach)| {
        let (resource, group) = what.split_once('.').unwrap_or((what, ""));
        let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        let attributes = ResourceAttributes {
            verb: Some(verb.into()),
            group: Some(group.into()),
            resource: Some(resource.into()),
            subresource: Some(subresource.into()),
            namespace: matches!(reach, Reach::Namespace).then(|| namespace.into()),
            ..ResourceAttributes::default()
        };
        let spec = SelfSubjectAccessReviewSpec { resource_attributes: Some(attributes), ..Default::default() };
        let answer = cluster.create_typed(&SelfSubjectAccessReview { spec, ..Default::default() });
        answer.map(|answer| answer.status.is_none_or(|status| !status.allowed).then(|| format!("{verb} {what}")))
    });
    let denied: Vec<_> = denied.into_iter().filter_map(Result::transpose).collect::<Result<_, _>>()?;
    ensure!(denied.is_empty(), "in namespace {namespace} it is forbidden to {}", denied.join(", "));
    Ok(())
}
