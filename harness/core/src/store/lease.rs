//! A run's Kubernetes Lease. It tells other machines that the run is alive, and what it owns.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::{Lease as StoredLease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::format_1::Undo;
use crate::clients::environment::Environment;
use crate::clients::kubernetes::{Cluster, Select};
use crate::model::claim::Claim;
use crate::model::fields::decode;
use crate::model::names::RunId;
use crate::model::object::{Kind, Object};
use crate::policy::lane::{self, LEASE_LABEL};
use crate::{Error, Result};

/// The formats that can be read. The last is written.
const FORMATS: [&str; 2] = ["1", "2"];
const FORMAT_ANNOTATION: &str = "sandbox-harness/format";
const CLAIM_PREFIX: &str = "claim.sandbox-harness/";
/// Only format 1 has these.
const UNDO_PREFIX: &str = "undo.sandbox-harness/";

/// One run's Lease, as it was read.
#[derive(Clone, Debug)]
pub struct Lease {
    /// Its metadata.
    pub object: Object,
    /// The run.
    pub run: RunId,
    /// How long it must be seen unchanged before the run counts as dead.
    pub duration: Duration,
    /// Whether the run still holds it. A run that ends, or a sweep that finds it dead, releases it.
    pub held: bool,
    /// The run's chosen names and what it has kept. A generated name needs no entry, as it names its run.
    pub claims: Vec<Claim>,
    /// Whether this release can read all of it. If not, the run's sandboxes must be spared.
    pub understood: bool,
}

impl Lease {
    /// The longest duration that a run may ask for. A Lease with a longer one is not one of ours.
    pub const LONGEST: Duration = Duration::from_secs(600);

    /// The duration that `SANDBOX_E2E_LEASE_DURATION` asks for.
    pub fn configured_duration(environment: &Environment) -> Result<Duration> {
        let name = "SANDBOX_E2E_LEASE_DURATION";
        match environment.duration(name, Duration::from_secs(30))? {
            duration if (Duration::from_secs(1)..=Self::LONGEST).contains(&duration) => Ok(duration),
            _ => Err(Error::Setting { name, problem: "it must be from 1s to 10m".into() }),
        }
    }

    /// The Leases of all runs in `namespace`.
    pub fn list(cluster: &Cluster, namespace: &str) -> Result<Vec<Self>> {
        let leases = cluster.list_typed(&Select::within(namespace).labelled(LEASE_LABEL))?;
        Ok(leases.iter().filter_map(Self::parse).collect())
    }

    /// The namespace in which `run` has its Lease, if it has one anywhere.
    pub fn namespace_of(cluster: &Cluster, run: &RunId) -> Result<Option<String>> {
        let leases = cluster.list(Kind::LEASE, &Select::everywhere().labelled(&format!("{LEASE_LABEL}={run}")))?;
        Ok(leases.into_iter().find_map(|lease| lease.namespace))
    }

    /// Creates the Lease of a new run.
    pub fn create(cluster: &Cluster, namespace: &str, run: &RunId, duration: Duration) -> Result<Self> {
        let [.., format] = FORMATS;
        let metadata = ObjectMeta {
            name: Some(run.resource_name()),
            namespace: Some(namespace.into()),
            labels: Some([(LEASE_LABEL.into(), run.to_string())].into()),
            annotations: Some([(FORMAT_ANNOTATION.into(), format.into())].into()),
            ..ObjectMeta::default()
        };
        let spec = LeaseSpec {
            holder_identity: Some(run.to_string()),
            lease_duration_seconds: Some(duration.as_secs().max(1).try_into().unwrap_or(i32::MAX)),
            renew_time: Some(now()),
            ..LeaseSpec::default()
        };
        Self::answer(&cluster.create_typed(&StoredLease { metadata, spec: Some(spec) })?)
    }

    /// Shows that the run is alive. The answer says whether it still holds the Lease.
    pub fn renew(&self, cluster: &Cluster) -> Result<Self> {
        self.patch(cluster, json!({ "spec": { "renewTime": now() } }))
    }

    /// Marks the run as over. Fails with 409 if the Lease has changed since it was read.
    pub fn release(&self, cluster: &Cluster) -> Result<Self> {
        let unchanged = json!({ "resourceVersion": self.object.resource_version });
        self.patch(cluster, json!({ "metadata": unchanged, "spec": { "holderIdentity": null } }))
    }

    /// Deletes the Lease, and not a later one of the same name.
    pub fn delete(&self, cluster: &Cluster) -> Result<()> {
        lane::lease(&self.run, &self.object).map_or(Ok(()), |permit| cluster.delete(&permit))
    }

    /// Lists `claim` in the Lease of `run`, or takes it off once it is gone.
    pub fn publish(cluster: &Cluster, namespace: &str, run: &RunId, claim: &Claim) -> Result<()> {
        let entry = (!claim.is_gone()).then(|| json!(claim));
        annotate(cluster, namespace, run, CLAIM_PREFIX.to_owned() + &claim.token, entry)
    }

    fn patch(&self, cluster: &Cluster, patch: Value) -> Result<Self> {
        let patched = cluster.patch(Kind::LEASE, self.object.namespace.as_deref(), &self.object.name, patch)?;
        Self::answer(&decode(&patched))
    }

    fn answer(stored: &StoredLease) -> Result<Self> {
        Self::parse(stored).ok_or_else(|| Error::Failed(format!("the run's Lease has lost its label {LEASE_LABEL}")))
    }

    fn parse(stored: &StoredLease) -> Option<Self> {
        let object = Object::from(stored);
        let run: RunId = object.label(LEASE_LABEL)?.parse().ok()?;
        // Otherwise a second Lease could speak for a run that has one of its own.
        lane::lease(&run, &object).ok()?;
        let annotations = stored.annotations();
        let mut claims = entries(annotations, CLAIM_PREFIX);
        claims.extend(entries::<Undo>(annotations, UNDO_PREFIX).into_iter().map(|undo| undo.map(Claim::from)));
        let spec = stored.spec.clone().unwrap_or_default();
        let seconds = spec.lease_duration_seconds.and_then(|seconds| u64::try_from(seconds).ok());
        Some(Self {
            duration: Duration::from_secs(seconds.unwrap_or_default()),
            held: spec.holder_identity == Some(run.to_string()),
            understood: annotations.get(FORMAT_ANNOTATION).is_some_and(|format| FORMATS.contains(&format.as_str()))
                && seconds.is_some()
                && claims.iter().all(Option::is_some),

            claims: claims.into_iter().flatten().collect(),
            object,
            run,
        })
    }
}

/// Each entry has an annotation of its own, so that tests never conflict with each other.
fn annotate(cluster: &Cluster, namespace: &str, run: &RunId, key: String, entry: Option<Value>) -> Result<()> {
    let patch = json!({ "metadata": { "annotations": { key: entry.map(|entry| entry.to_string()) } } });
    cluster.patch(Kind::LEASE, Some(namespace), &run.resource_name(), patch).map(drop)
}

/// The entries with this prefix, and `None` for each that cannot be read.
fn entries<T: DeserializeOwned>(annotations: &BTreeMap<String, String>, prefix: &str) -> Vec<Option<T>> {
    let listed = annotations.iter().filter(|(key, _)| key.starts_with(prefix));
    listed.map(|(_, text)| serde_json::from_str(text).ok()).collect()
}

fn now() -> MicroTime {
    MicroTime(Timestamp::now())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::claim::State;

    fn stored() -> StoredLease {
        serde_json::from_str(include_str!("../../tests/formats/lease-1.json")).unwrap()
    }

    #[test]
    fn format_1_opens_whole() {
        let lease = Lease::parse(&stored()).unwrap();
        assert_eq!((lease.run.to_string().as_str(), lease.duration.as_secs()), ("4k2p9x", 30));
        assert!(lease.held && lease.understood);
        assert_eq!((lease.claims[0].name.as_str(), &lease.claims[0].state), ("db", &State::Kept));
    }

    #[test]
    fn a_later_format_is_not_understood() {
        let mut later = stored();
        later.annotations_mut().insert(FORMAT_ANNOTATION.into(), "3".into());
        assert!(!Lease::parse(&later).unwrap().understood);
    }
}
