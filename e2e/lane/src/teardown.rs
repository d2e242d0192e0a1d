//! Carrying out the steps that undo a lane.
//!
//! A step is stored before the change that it undoes, so the change may never have happened, and another
//! process may already have undone it. Each step therefore first looks for its lane's label or name.

use anyhow::Result;
use sandbox_e2e_host::ui;
use sandbox_harness_core::model::names::RunId;
use sandbox_harness_core::util::process::shell_line;
use sandbox_harness_core::util::threads::lock;

use crate::cluster::namespace;
use crate::gateway::{database, openshift};
use crate::state::{LaneRecord, TeardownStep, in_cluster};
use crate::{CONTEXT, ClusterSource, LaneHandle, RELEASE, Spared, helm, leftovers, relay};

/// What a teardown could not do.
#[derive(Default)]
pub struct Unfinished {
    pub errors: Vec<anyhow::Error>,
    /// The commands that finish the job, in the order in which to run them.
    pub by_hand: Vec<String>,
    /// What it left on purpose, and why.
    pub warnings: Vec<String>,
}

impl From<anyhow::Error> for Unfinished {
    fn from(error: anyhow::Error) -> Self {
        Self { errors: vec![error], ..Self::default() }
    }
}

impl TeardownStep {
    /// The step as a phrase, for progress lines and errors.
    fn describe(&self, run: &RunId) -> String {
        match self {
            Self::Cluster { .. } => format!("delete cluster {}", run.resource_name()),
            Self::Namespace { name } => format!("delete namespace {name}"),
            Self::ClusterRecord { .. } => "delete the lane's record".into(),
            Self::AgentSandbox(_) => "uninstall Agent Sandbox".into(),
            Self::Grant(_) => "revoke the privileged SCC".into(),
            Self::Database => "remove PostgreSQL".into(),
            Self::Relay => "remove the relay".into(),
            Self::Release(_) => format!("uninstall release {RELEASE}"),
        }
    }

    /// The command with which a user can do it.
    fn by_hand(&self, record: &LaneRecord) -> String {
        let (run, namespace) = (&record.run, record.namespace.as_str());
        let context = if let ClusterSource::Context(context) = &record.plan.cluster { context.as_str() } else { "" };
        let delete =
            |arguments: &[&str]| shell_line([&["kubectl", "--context", context, "delete"], arguments].concat());
        let command = match self {
            Self::Cluster { provider } => provider.delete_command(run),
            // A plain delete would take what others have put there. The sweep looks first.
            Self::Namespace { .. } | Self::AgentSandbox(_) => {
                let [context, namespace] = [context, namespace].map(|word| shell_line([word]));
                format!("{CONTEXT}={context} OPENSHELL_E2E_SANDBOX_NAMESPACE={namespace} sandbox-e2e sweep --run {run}")
            }
            Self::ClusterRecord { lease } => {
                let [config_map, lease] = in_cluster::object_names(record, lease);
                delete(&["-n", namespace, &config_map, &lease])
            }
            Self::Grant(grant) => match &grant.namespace {
                Some(namespace) => delete(&["-n", namespace, "rolebinding", &openshift::binding_name(run)]),
                None => delete(&["clusterrolebinding", &openshift::binding_name(run)]),
            },
            Self::Database => {
                delete(&["-n", namespace, &database::KINDS.map(|kind| kind.plural).join(","), &database::name(run)])
            }
            Self::Relay => {
                delete(&["-n", namespace, &relay::KINDS.map(|kind| kind.plural).join(","), &relay::name(run)])
            }
            Self::Release(_) => helm::uninstall_command(context, namespace),
        };
        format!("{command}  # {}", self.describe(run))
    }

    fn carry_out(&self, lane: &LaneHandle) -> Result<()> {
        match self {
            Self::Cluster { provider } => provider.delete(lane),
            Self::Namespace { name } => namespace::remove(lane, name),
            Self::ClusterRecord { lease } => {
                in_cluster::remove(&lane.cluster()?, &lane.record(), &lane.ownership()?, lease)
            }
            Self::AgentSandbox(installed) => installed.remove(lane),
            Self::Grant(grant) => grant.revoke(lane),
            Self::Database => leftovers::remove_named(lane, &database::name(&lane.run), &database::KINDS),
            Self::Relay => leftovers::remove_named(lane, &relay::name(&lane.run), &relay::KINDS),
            Self::Release(release) => release.uninstall(lane),
        }
    }
}

impl LaneHandle {
    /// Carries out every undo step, latest first, and closes the lane. One failure never stops the next.
    pub fn tear_down(mut self) -> Unfinished {
        let mut unfinished = Unfinished::default();
        self.forward = None;
        let record = self.record();
        for (index, step) in record.undo.iter().enumerate().rev() {
            if let TeardownStep::ClusterRecord { lease } = step {
                self.renewal = None;
                // A step that failed needs the record, for a later run to try it again.
                if lock(&self.record).undo.len() > index + 1 {
                    let _ = self.cluster().and_then(|cluster| in_cluster::release_lease(&cluster, &record, lease));
                    unfinished.by_hand.push(step.by_hand(&record));
                    continue;
                }
            }
            let result = ui::step(&step.describe(&self.run), || step.carry_out(&self));
            if result.as_ref().err().is_some_and(|error| !error.is::<Spared>()) {
                unfinished.by_hand.push(step.by_hand(&record));
            } else {
                // If this cannot be stored, the step is repeated at worst.
                let _ = self.update(|record| drop(record.undo.remove(index)));
            }
            unfinished.errors.extend(result.err());
        }
        unfinished.warnings = std::mem::take(&mut lock(&self.warnings));
        self.close();
        unfinished
    }
}

impl LaneRecord {
    /// The commands with which a user can carry out the steps that remain.
    pub fn remaining_steps(&self) -> Vec<String> {
        self.undo.iter().rev().map(|step| step.by_hand(self)).collect()
    }
}
