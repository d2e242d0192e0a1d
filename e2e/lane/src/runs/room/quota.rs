//! How many sandboxes a namespace's ResourceQuotas leave for one run.

use std::collections::{BTreeSet, HashMap};
use std::sync::OnceLock;

use anyhow::Result;
use k8s_openapi::api::core::v1::{Pod, ResourceQuota};
use sandbox_harness_core::clients::cli::Cli;
use sandbox_harness_core::clients::kubernetes::{Cluster, Select};
use sandbox_harness_core::model::object::{Kind, Object};
use sandbox_harness_core::model::pod::{has_ended, phase};
use sandbox_harness_core::model::upstream::pods_per_sandbox;

/// One bound on a run's sandboxes.
#[derive(Clone, Debug)]
pub struct Limit {
    /// How many the run may have now.
    pub now: usize,
    /// How many it could have if nobody else had any.
    pub ever: usize,
    /// Whether something is being deleted that will leave more.
    pub is_easing: bool,
    pub description: String,
}

pub struct Quotas {
    cluster: Cluster,
    namespace: String,
    cli: Cli,
    /// By the CLI's version. It is used until a sandbox is seen running.
    expected_pods: OnceLock<usize>,
    seen_pods: OnceLock<usize>,
}

impl Quotas {
    pub fn new(cluster: Cluster, namespace: &str, cli: Cli) -> Self {
        Self { cluster, namespace: namespace.into(), cli, expected_pods: OnceLock::new(), seen_pods: OnceLock::new() }
    }

    /// `ours` are the names of the sandboxes that hold room. What belongs to any other counts as somebody else's use.
    pub fn limits(&self, ours: &BTreeSet<String>) -> Result<Vec<Limit>> {
        let (select, mut limits) = (Select::within(&self.namespace), Vec::new());
        for ResourceQuota { metadata, spec, status } in self.cluster.list_typed(&select)? {
            // A quota with a scope may not apply to sandboxes at all.
            let Some(spec) = spec.filter(|spec| spec.scopes.is_none() && spec.scope_selector.is_none()) else {
                continue;
            };
            let used = status.and_then(|status| status.used).unwrap_or_default();
            for (resource, hard) in spec.hard.unwrap_or_default() {
                let kind = match resource.trim_start_matches("count/") {
                    "pods" => Kind::POD,
                    "persistentvolumeclaims" => Kind::PVC,
                    "sandboxes.agents.x-k8s.io" => self.cluster.sandbox_kind()?,
                    _ => continue,
                };
                let Some(hard) = count(&hard.0) else { continue };
                let used = used.get(&resource).and_then(|used| count(&used.0)).unwrap_or_default();
                let name = format!("quota {} ({resource}: {hard}", metadata.name.as_deref().unwrap_or_default());
                limits.push(self.limit(kind, name, hard, used, ours)?);
            }
        }
        Ok(limits)
    }

    fn limit(&self, kind: Kind, name: String, hard: usize, used: usize, ours: &BTreeSet<String>) -> Result<Limit> {
        let select = Select::within(&self.namespace);
        let (counted, sandboxes) = (self.counted(kind, &select)?, self.cluster.sandboxes(&select)?);
        let by_uid = HashMap::<_, _>::from_iter(sandboxes.iter().map(|sandbox| (&sandbox.uid, sandbox)));
        let sandbox_of = |object: &Object| {
            object
                .owner_references
                .iter()
                .map(|owner| &owner.uid)
                .chain([&object.uid])
                .find_map(|uid| by_uid.get(uid).copied())
        };
        if let Some(running) = counted.iter().filter(|(_, is_running)| *is_running).find_map(|(pod, _)| sandbox_of(pod))
        {
            self.seen_pods.get_or_init(|| {
                counted.iter().filter(|(pod, _)| sandbox_of(pod).is_some_and(|of| of.uid == running.uid)).count()
            });
        }

        let is_ours = |object: &Object| sandbox_of(object).is_some_and(|sandbox| ours.contains(sandbox.sandbox_name()));
        let own = counted.iter().filter(|(object, _)| is_ours(object)).count();
        // The quota's own count is ahead of the list after a create, and behind it after a delete.
        let others = used.max(counted.len()).saturating_sub(own);
        let each = if kind == Kind::POD { self.pods_per_sandbox() } else { 1 };
        let is_going = |object: &Object| {
            object.is_terminating()
                || sandbox_of(object).map_or(
                    !object.owner_references.iter().all(|owner| owner.kind != "Sandbox"),
                    Object::is_terminating,
                )
        };
        let details = [
            (others > 0).then(|| format!(", others use {others}")),
            (each > 1).then(|| format!(", {each} for each sandbox")),
        ];
        Ok(Limit {
            now: hard.saturating_sub(others) / each,
            ever: hard / each,
            is_easing: used > counted.len() || counted.iter().any(|(object, _)| is_going(object)),
            description: details.into_iter().flatten().fold(name, |text, detail| text + &detail) + ")",
        })
    }

    /// The objects that a quota counts, each with whether it is a running Pod.
    fn counted(&self, kind: Kind, select: &Select) -> Result<Vec<(Object, bool)>> {
        if kind != Kind::POD {
            return Ok(self.cluster.list(kind, select)?.into_iter().map(|object| (object, false)).collect());
        }
        let pods = self.cluster.list_typed::<Pod>(select)?;
        Ok(pods.iter().filter(|pod| !has_ended(pod)).map(|pod| (Object::from(pod), phase(pod) == "Running")).collect())
    }

    fn pods_per_sandbox(&self) -> usize {
        let expected = || self.cli.run(["--version"]).map_or(1, |version| pods_per_sandbox(version.stdout()));
        *self.seen_pods.get().unwrap_or_else(|| self.expected_pods.get_or_init(expected))
    }
}

/// The API server writes a whole thousand as `1k`.
fn count(quantity: &str) -> Option<usize> {
    quantity.replace('k', "000").parse().ok()
}
