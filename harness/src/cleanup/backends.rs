//! The gateway, the cluster and the ledgers that a run works with.

use crate::clients::kubernetes::{Cluster, Select};
use crate::clients::settings::Settings;
use crate::model::claim::{Claim, Proof};
use crate::model::object::Object;
use crate::store::ledger::LedgerFolder;
use crate::store::run_folder::recording_cli::RecordingCli;
use crate::util::deadline::Deadline;
use crate::{Record, Result};

/// Everything outside the process, as the settings name it.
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

    /// The claimed sandbox's Sandbox resource, if there is one now. Notes its place in `claim`.
    ///
    /// It looks in the configured namespace, and else in all, where managed workspaces are.
    pub(crate) fn resource(&self, claim: &mut Claim, deadline: Deadline) -> Result<Option<Object>> {
        let Some(cluster) = self.cluster.as_ref().map(|cluster| cluster.by(deadline)) else { return Ok(None) };
        if let Some(place) = &claim.resource {
            let named = cluster.sandboxes(&Select::within(&place.namespace).named(&place.name))?;
            return Ok(named.into_iter().find(|resource| resource.uid == place.uid));
        }
        let selector = match (&claim.id, claim.proof) {
            (Some(id), _) => format!("{}={id}", Object::ID_LABEL),
            (None, Proof::Generated) => format!("{}={}", Object::NAME_LABEL, claim.name),
            (None, Proof::Labelled | Proof::Vouched) => return Ok(None),
        };
        let mut found = cluster.sandboxes(&Select::within(&self.settings.namespace).labelled(&selector))?.pop();
        if found.is_none() {
            found = match cluster.sandboxes(&Select::everywhere().labelled(&selector)) {
                Err(error) if error.http_status() == Some(403) => None,
                everywhere => everywhere?.pop(),
            };
        }
        Ok(found.inspect(|resource| claim.place(resource)))
    }
}

impl RecordingCli {
    /// The claimed sandbox's record, if there is one now. Notes its id in `claim`.
    pub fn record(&self, claim: &mut Claim) -> Result<Option<Record>> {
        let record = self.in_workspace(&claim.workspace).get(&claim.name)?.filter(|record| claim.owns(record));
        Ok(record.inspect(|record| claim.id = Some(record.id.clone())))
    }
}
