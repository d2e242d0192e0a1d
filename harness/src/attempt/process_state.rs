//! What all the tests of one process share.

use std::sync::{Arc, Mutex};

use crate::Result;
use crate::cleanup::backends::Backends;
use crate::clients::cli::Cli;
use crate::clients::environment::Environment;
use crate::clients::settings::Settings;
use crate::model::names::RunId;
use crate::store::ledger::Ledger;
use crate::util::threads::lock;

/// The settings, the clients and the ledger. The first test of a process sets them up.
pub(crate) struct ProcessState {
    pub(crate) backends: Backends,
    pub(crate) cli: Cli,
    pub(crate) ledger: Ledger,
}

impl ProcessState {
    /// Reads the settings on the first call. After an error, the next call reads them again.
    pub(crate) fn shared() -> Result<Arc<Self>> {
        static SHARED: Mutex<Option<Arc<ProcessState>>> = Mutex::new(None);
        let mut shared = lock(&SHARED);
        if let Some(state) = &*shared {
            return Ok(Arc::clone(state));
        }
        let settings = Settings::read(Environment::default())?;
        let cli = Cli::new(&settings)?;
        let backends = Backends::new(settings)?;
        let ledger = Ledger::create(&backends.ledgers, run())?;
        Ok(Arc::clone(shared.insert(Arc::new(Self { backends, cli, ledger }))))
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
