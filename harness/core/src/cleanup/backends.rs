//! The cluster and the ledgers that the settings name, and finding a claimed sandbox in them.

use rustix::fs::{Mode, OFlags};
use serde_json::json;

use crate::clients::kubernetes::{Cluster, Select};
use crate::clients::settings::{NOTICES_VARIABLE, Settings};
use crate::model::claim::{Claim, Proof};
use crate::model::error::Complaint;
use crate::model::look::Look;
use crate::model::object::Object;
use crate::store::ledger::LedgerFolder;
use crate::store::run_folder::recording_cli::RecordingCli;
use crate::util::deadline::Deadline;
use crate::util::warn;
use crate::util::{notices, redact};
use crate::{Record, Result};

/// The settings, with the cluster and the ledgers that they name.
#[derive(Clone)]
pub struct Backends {
    /// The settings.
    pub settings: Settings,
    /// The cluster. A gateway on Docker or Podman has none.
    pub cluster: Option<Cluster>,
    /// The ledgers of that cluster.
    pub ledgers: LedgerFolder,
}

impl Backends {
    /// Reads the kubeconfig and opens the ledgers' folder. Nothing is contacted yet.
    pub fn new(settings: Settings) -> Result<Self> {
        let cluster = Cluster::new(&settings)?;
        let ledgers = LedgerFolder::new(&settings.state_dir, cluster.as_ref().map(Cluster::server))?;
        Ok(Self { settings, cluster, ledgers })
    }

    /// From now on, passes this process's notices to its run, if it has one that listens.
    pub(crate) fn report_to_run(&self) {
        // A run that is paused or dead must not block its tests.
        let open =
            |pipe| rustix::fs::open(pipe, OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty()).ok();
        if let Some(pipe) = self.settings.environment.path(NOTICES_VARIABLE).and_then(open) {
            notices::connect_run(pipe.into());
            redact::publish_inherited();
        }
    }

    /// Whether the claimed sandbox is there and not being deleted. While it is, no other can have its name.
    pub(crate) fn has_live_resource(&self, claim: &Claim, deadline: Deadline) -> bool {
        claim.resource.is_some()
            && matches!(self.resource(&mut claim.clone(), deadline), Look::There(found) if !found.is_terminating())
    }

    /// Whether a call by name is known to reach the claimed sandbox, and not a successor.
    pub(crate) fn holds_its_name(&self, cli: &RecordingCli, claim: &Claim, deadline: Deadline) -> bool {
        claim.id.is_some()
            && (self.has_live_resource(claim, deadline.step(deadline.budget() / 4))
                || matches!(cli.by(deadline).record(&mut claim.clone()), Ok(Some(_))))
    }

    /// Looks for the claimed sandbox's Sandbox resource, and notes its place in `claim`.
    pub(crate) fn resource(&self, claim: &mut Claim, deadline: Deadline) -> Look<Object> {
        let Some(cluster) = &self.cluster else { return Look::Gone };
        let found = self.find_resource(&cluster.by(deadline), claim);
        found.map(|found| found.inspect(|resource| claim.place(resource))).into()
    }

    /// Gives the claimed sandbox's resource the claim's label, because a sweep from another machine believes no Lease alone.
    pub(crate) fn mark(&self, claim: &Claim) {
        let (Some(cluster), Some(place), Some(_)) = (&self.cluster, &claim.resource, &self.settings.leased_run) else {
            return;
        };
        let patch = json!({ "metadata": { "uid": place.uid, "labels": { Object::CLAIM_LABEL: claim.token } } });
        let marked =
            cluster.sandbox_kind().and_then(|kind| cluster.patch(kind, Some(&place.namespace), &place.name, patch));
        if let Some(error) = marked.err().filter(|error| error.http_status() != Some(404)) {
            warn(format_args!("if this machine vanishes, no sweep can remove sandbox {}: {error}", claim.name));
        }
    }

    /// The resource in the configured namespace that has the claimed name and is not being deleted.
    pub(super) fn namesake(&self, claim: &Claim, deadline: Deadline) -> Result<Option<Object>> {
        let Some(cluster) = &self.cluster else { return Ok(None) };
        let selector = format!("{}={}", Object::NAME_LABEL, claim.name);
        let named = cluster.by(deadline).sandboxes(&Select::within(&self.settings.namespace).labelled(&selector))?;
        Ok(named.into_iter().find(|found| found.workspace() == claim.workspace && !found.is_terminating()))
    }

    fn find_resource(&self, cluster: &Cluster, claim: &Claim) -> Result<Option<Object>> {
        if let Some(place) = &claim.resource {
            let named = cluster.sandboxes(&Select::within(&place.namespace).named(&place.name))?;
            return Ok(named.into_iter().find(|resource| resource.uid == place.uid));
        }
        let selector = match (&claim.id, claim.proof) {
            (Some(id), _) => format!("{}={id}", Object::ID_LABEL),
            (None, Proof::Generated) => format!("{}={}", Object::NAME_LABEL, claim.name),
            // A resource with a chosen name is ours only through its record, and none has been seen.
            (None, Proof::Labelled | Proof::Vouched | Proof::Witnessed) => return Ok(None),
        };
        match cluster.sandboxes(&Select::within(&self.settings.namespace).labelled(&selector))?.pop() {
            // A managed workspace has a namespace of its own.
            None => Ok(cluster.sandboxes(&Select::everywhere().labelled(&selector))?.pop()),
            found => Ok(found),
        }
    }
}

impl RecordingCli {
    /// The claimed sandbox's record, if the gateway has one now. Notes its id in `claim`.
    pub fn record(&self, claim: &mut Claim) -> Result<Option<Record>> {
        let record = match self.in_workspace(&claim.workspace).get(&claim.name) {
            // The gateway deletes a workspace only once it is empty.
            Err(error) if error.is(Complaint::NoWorkspace) => None,
            record => record?.filter(|record| claim.owns(record)),
        };
        Ok(record.inspect(|record| claim.id = Some(record.id.clone())))
    }
}
