//! The tests of a suite that does not use the harness. The gateway proxy reports their calls, and they get what a test
//! with a fixture gets: claims in a ledger, a timeline, evidence, and the same executor.

mod ending;
mod scope;
mod things;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use crate::Result;
use crate::cleanup::backends::Backends;
use crate::cleanup::cleaner::Cleaner;
use crate::clients::cli::Cli;
use crate::clients::settings::Settings;
use crate::model::claim::Claim;
use crate::model::item::Noun;
use crate::model::names::RunId;
use crate::policy::ownership::Provenance;
use crate::store::ledger::{Ledger, LedgerContents, Line};
use crate::store::run_folder::recording_cli::RecordingCli;
use crate::util::threads::lock;

pub use self::ending::Findings;
pub use self::scope::{Description, ScopeKind, TestScope};
pub use self::things::{Answer, Creation};

/// A claim, which is locked while its thing is being removed.
type Thing = Arc<Mutex<Claim>>;

/// What the gateway proxy has seen of one run. It all goes into one ledger.
pub struct ProxiedRun {
    run: RunId,
    backends: Backends,
    cli: Cli,
    ledger: Ledger,
    /// Oldest first.
    scopes: Mutex<Vec<Arc<TestScope>>>,
    /// The latest thing to have each name, by its kind, workspace and name.
    by_name: Mutex<HashMap<(Noun, String, String), Thing>>,
}

impl ProxiedRun {
    /// `settings` are the run's, and lead straight to the gateway.
    pub fn begin(run: RunId, settings: Settings) -> Result<Self> {
        let (cli, backends) = (Cli::new(&settings)?, Backends::new(settings)?);
        let ledger = Ledger::create(&backends.ledgers, &run)?;
        backends.settings.gateway.to_store().map_or(Ok(()), |gateway| ledger.append(&Line::Gateway(gateway)))?;
        Ok(Self { run, backends, cli, ledger, scopes: Mutex::default(), by_name: Mutex::default() })
    }

    /// Enters a test, or whatever else makes calls, in the ledger.
    pub fn open_scope(&self, description: Description) -> Result<Arc<TestScope>> {
        let scope = Arc::new(TestScope::open(self, description)?);
        lock(&self.scopes).push(Arc::clone(&scope));
        Ok(scope)
    }

    /// The run's processes that use the harness themselves, and are running.
    pub fn native_processes(&self) -> Vec<u32> {
        pids(&self.backends.ledgers.read_open(Some(&self.ledger.path)).unwrap_or_default(), &self.run)
    }

    /// The ledgers of the run's own test processes.
    fn native_ledgers(&self) -> Result<Vec<LedgerContents>> {
        self.backends.ledgers.read_all_but(&self.run, &self.ledger.path)
    }

    fn cleaner(&self, cli: RecordingCli) -> Cleaner<'_> {
        Cleaner {
            backends: &self.backends,
            cli,
            ledger: Some(&self.ledger),
            run: self.run.clone(),
            source: Provenance::Run,
        }
    }

    /// For the harness's own looks, which are on no timeline.
    fn quiet_cli(&self) -> RecordingCli {
        RecordingCli::outside_any_test(self.cli.clone())
    }
}

fn pids(ledgers: &[LedgerContents], run: &RunId) -> Vec<u32> {
    let of_the_run = ledgers.iter().filter(|ledger| ledger.run == *run);
    of_the_run.filter_map(|ledger| Some(ledger.process?.as_raw_pid().unsigned_abs())).collect()
}
