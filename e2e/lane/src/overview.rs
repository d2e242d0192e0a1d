//! What `sandbox-e2e status` shows. It reads records and ledgers, and asks no cluster.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use sandbox_harness_core::model::claim::{Claim, State};
use sandbox_harness_core::store::ledger::LedgerContents;
use sandbox_harness_core::util::deadline::Deadline;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Config;
use crate::orders::LaneOrder;
use crate::sites::{Reach, Site};
use crate::state::LaneRecord;

const FORMAT: u32 = 1;
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Serialize)]
pub struct Overview {
    format: u32,
    pub lanes: Vec<LaneView>,
    /// On gateways that no lane is up for.
    pub elsewhere: Activity,
}

#[derive(Serialize)]
pub struct LaneView {
    pub id: String,
    pub lane: String,
    pub namespace: String,
    #[serde(skip)]
    pub description: String,
    /// How long it stays up without use. The lane of a run has none, and goes with that run.
    #[serde(with = "humantime_serde")]
    pub idle: Option<Duration>,
    /// Who has a connection to its supervisor.
    pub users: Vec<String>,
    /// What waits for room on it.
    pub waiting: Vec<String>,
    /// Why its supervisor could not be asked.
    pub problem: Option<String>,
    #[serde(flatten)]
    pub activity: Activity,
}

#[derive(Default, Serialize)]
pub struct Activity {
    pub running: Vec<RunningTest>,
    /// The names of the sandboxes that several tests share.
    pub shared: Vec<String>,
    pub kept: Vec<Kept>,
}

#[derive(Serialize)]
pub struct RunningTest {
    pub test: String,
    pub run: String,
    pub sandboxes: Vec<String>,
}

#[derive(Serialize)]
pub struct Kept {
    /// Such as `sandbox` or `workspace`.
    pub kind: String,
    pub name: String,
    pub test: String,
    pub run: String,
    /// With `None`, it stays until somebody removes it.
    #[serde(with = "humantime_serde")]
    pub until: Option<SystemTime>,
}

impl Overview {
    pub fn read(config: &Config) -> Result<Self> {
        let mut overview = Self { format: FORMAT, lanes: Vec::new(), elsewhere: Activity::default() };
        for Site { reach, ledgers, .. } in Site::all(config)? {
            match reach {
                Reach::Lane(record) => overview.lanes.push(LaneView::new(&record, &ledgers)),
                Reach::ThisShell | Reach::OtherCluster => overview.elsewhere.add(&ledgers),
            }
        }
        Ok(overview)
    }
}

impl LaneView {
    fn new(record: &LaneRecord, ledgers: &[LedgerContents]) -> Self {
        let users = ask::<Vec<String>>(record, &LaneOrder::Users);
        let waiting = ask::<Vec<(u64, String)>>(record, &LaneOrder::Waiting(None)).unwrap_or_default();
        let mut activity = Activity::default();
        activity.add(ledgers);
        Self {
            id: record.run.to_string(),
            lane: record.plan.lane.to_string(),
            namespace: record.namespace.clone(),
            description: record.describe(),
            idle: record.idle,
            problem: users.as_ref().err().map(|error| format!("its supervisor does not answer: {error:#}")),
            users: users.unwrap_or_default(),
            waiting: waiting.into_iter().map(|(_ticket, line)| line).collect(),
            activity,
        }
    }
}

fn ask<T: DeserializeOwned>(record: &LaneRecord, order: &LaneOrder) -> Result<T> {
    Ok(record.connect()?.ask_until(order, Deadline::after(PATIENCE), || false)?)
}

impl Activity {
    pub fn is_empty(&self) -> bool {
        self.running.is_empty() && self.shared.is_empty() && self.kept.is_empty()
    }

    fn add(&mut self, ledgers: &[LedgerContents]) {
        for ledger in ledgers {
            for (test, sandboxes) in ledger.running_tests() {
                let sandboxes = sandboxes.into_iter().map(|claim| claim.name.clone()).collect();
                self.running.push(RunningTest { test: test.into(), run: ledger.run.to_string(), sandboxes });
            }
            self.shared.extend(ledger.shared_sandbox().map(|claim| claim.name.clone()));
            let kept = |claim: &Claim| {
                let Claim { name, test, expires, .. } = claim.clone();
                Some(Kept { kind: claim.noun()?.to_string(), name, test, run: ledger.run.to_string(), until: expires })
            };
            self.kept.extend(ledger.claims.iter().filter(|claim| claim.state == State::Kept).filter_map(kept));
        }
        self.running.sort_by(|a, b| a.test.cmp(&b.test));
        self.kept.sort_by(|a, b| a.test.cmp(&b.test));
    }
}
