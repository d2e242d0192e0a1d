//! What all the tests of one process share.

use std::sync::{Arc, Mutex};

use crate::Result;
use crate::cli::Cli;
use crate::environment::Environment;
use crate::ledger::Ledger;
use crate::names::RunId;
use crate::settings::Settings;
use crate::site::Site;
use crate::threads::lock;

pub(crate) struct Harness {
    pub(crate) site: Site,
    pub(crate) cli: Cli,
    pub(crate) ledger: Ledger,
}

impl Harness {
    /// The process's harness. Its settings are read by the first test that finds them valid.
    pub(crate) fn shared() -> Result<Arc<Self>> {
        static SHARED: Mutex<Option<Arc<Harness>>> = Mutex::new(None);
        let mut shared = lock(&SHARED);
        if let Some(harness) = &*shared {
            return Ok(Arc::clone(harness));
        }
        let settings = Settings::read(Environment::default())?;
        let cli = Cli::new(&settings)?;
        let site = Site::new(settings)?;
        let ledger = Ledger::create(&site.folder, run())?;
        Ok(Arc::clone(shared.insert(Arc::new(Self { site, cli, ledger }))))
    }
}

/// This process's run: that of `sandbox-e2e run`, else that of nextest, else one of its own.
pub(crate) fn run() -> &'static RunId {
    static RUN: std::sync::OnceLock<RunId> = std::sync::OnceLock::new();
    RUN.get_or_init(|| {
        let environment = Environment::default();
        let leased = environment.text("SANDBOX_E2E_RUN").and_then(|id| id.parse().ok());
        leased.or_else(|| RunId::from_nextest(&environment.text("NEXTEST_RUN_ID")?)).unwrap_or_else(RunId::random)
    })
}
