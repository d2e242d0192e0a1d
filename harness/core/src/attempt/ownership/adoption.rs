//! Finding out whether something that the harness did not create may be the test's.

use std::time::{Duration, SystemTime};

use k8s_openapi::api::authentication::v1::SelfSubjectReview;

use crate::attempt::context::TestContext;
use crate::attempt::process_state;
use crate::cleanup::runs::{Runs, owners};
use crate::cleanup::sandbox_log;
use crate::model::claim::{Claim, Proof};
use crate::model::item::{Item, Noun};
use crate::model::object::Object;
use crate::policy::adoption::{Adoption, creation_time, was_created_since};
use crate::util::clock;
use crate::util::deadline::Deadline;
use crate::{Record, Result};

impl TestContext {
    /// Why the test may not have the sandbox with this `record`, or without one that name.
    pub(crate) fn objection_to_adopting(
        &self,
        name: &str,
        workspace: &str,
        record: Option<&Record>,
        takes_over: bool,
    ) -> Result<Option<String>> {
        let backends = self.backends();
        let sandbox = Object::from(&record.map_or_else(|| Item::named(Noun::Sandbox, workspace, name), Item::from));
        // A claim is written before its sandbox exists, so the claims are read after the record.
        let ledgers = backends.ledgers.read_open(None)?;
        let runs =
            backends.cluster.as_ref().map(|cluster| Runs::read(cluster, &self.settings().namespace)).transpose()?;
        let adoption = Adoption {
            name,
            own_run: process_state::run(),
            owner: owners(Noun::Sandbox, &backends.ledgers, &ledgers, runs.as_ref(), None)?.of(&sandbox),
            labelled_by: record.and_then(Record::claiming_run),
            is_new: record.map_or(Ok(true), |record| self.is_new(record))?,
            takes_over,
        };
        Ok(adoption.objection())
    }

    /// Whether the sandbox has appeared since the test began. Without a baseline, only clocks can tell.
    fn is_new(&self, record: &Record) -> Result<bool> {
        let deadline = Deadline::after(self.settings().delete_timeout);
        let mut claim = claim_to(record);
        let resource = self.backends().resource(&mut claim, deadline).known().unwrap_or_default();
        if let Some(is_new) = resource.and_then(|resource| self.auditor.is_new(&resource)) {
            return Ok(is_new);
        }
        let Some(second) = record.created_at else { return Ok(false) };
        let logged =
            sandbox_log::fetch(&self.cli.client, &claim, deadline).ok().and_then(|log| sandbox_log::first_time(&log));
        self.is_since_it_began(creation_time(second, logged), deadline)
    }

    /// Whether something that the gateway created within `second` may have been created since the test began.
    pub(crate) fn may_be_new(&self, second: SystemTime) -> Result<bool> {
        self.is_since_it_began(second + Duration::from_secs(1), Deadline::after(self.settings().delete_timeout))
    }

    /// `created` is by the cluster's clock.
    fn is_since_it_began(&self, created: SystemTime, deadline: Deadline) -> Result<bool> {
        let asked = clock::now();
        let cluster = self.backends().cluster.as_ref();
        // The API server answers a create of this kind with the time, and stores nothing.
        let review = cluster.map(|cluster| cluster.by(deadline).create_typed(&SelfSubjectReview::default()));
        let cluster_now = review.transpose()?.and_then(|review| Object::from(&review).creation_timestamp);
        Ok(was_created_since(created, self.began, cluster_now.unwrap_or_else(SystemTime::now), asked..clock::now()))
    }
}

pub(crate) fn claim_to(record: &Record) -> Claim {
    Claim { id: Some(record.id.clone()), ..Claim::new(&record.name, &record.workspace, Proof::Vouched) }
}
