//! What all the tests of one process share.

use std::sync::{Arc, Mutex, OnceLock};

use crate::Result;
use crate::cleanup::backends::Backends;
use crate::cleanup::watchdog::Watchdog;
use crate::clients::cli::Cli;
use crate::clients::environment::Environment;
use crate::clients::settings::Settings;
use crate::model::names::RunId;
use crate::store::ledger::{Entry, Ledger};
use crate::util::threads::lock;

/// The settings, the clients, the ledger and the watchdog. The first test of a process sets them up.
pub(crate) struct ProcessState {
    pub(crate) backends: Backends,
    pub(crate) cli: Cli,
    pub(crate) ledger: Ledger,
    watchdog: Watchdog,
    gateway_is_recorded: OnceLock<()>,
}

impl ProcessState {
    /// The state for the tests that change the settings as `overrides` does. Settings are read on the
    /// first call, or again on the next after an error.
    pub(crate) fn shared(overrides: &Environment) -> Result<Arc<Self>> {
        static SHARED: Mutex<Vec<(Environment, Arc<ProcessState>)>> = Mutex::new(Vec::new());
        let mut shared = lock(&SHARED);
        if let Some((_, state)) = shared.iter().find(|(known, _)| known == overrides) {
            return Ok(Arc::clone(state));
        }
        let settings = Settings::read(overrides.clone())?;
        let cli = Cli::new(&settings)?;
        let backends = Backends::new(settings)?;
        let ledger = Ledger::create(&backends.ledgers, run())?;
        let watchdog = Watchdog::start(&backends.settings, &ledger);
        let state = Arc::new(Self { backends, cli, ledger, watchdog, gateway_is_recorded: OnceLock::new() });
        shared.push((overrides.clone(), Arc::clone(&state)));
        Ok(state)
    }

    /// Makes sure that whatever goes into the ledger next will be removed if this process dies: the
    /// watchdog is ready, the ledger is in its place, and it says which gateway to ask.
    pub(super) fn prepare_to_own(&self) -> Result<()> {
        self.ledger.restore_if_deleted()?;
        self.watchdog.ensure(&self.ledger)?;
        // An endpoint may hold a password, which must not reach the disk.
        let gateway = self
            .backends
            .settings
            .gateway
            .get()
            .filter(|gateway| !gateway.endpoint.iter().any(|url| url.contains('@')));
        if let Some(gateway) = gateway.filter(|_| self.gateway_is_recorded.get().is_none()) {
            self.ledger.append(&Entry::Gateway(gateway.clone()))?;
            self.gateway_is_recorded.get_or_init(|| ());
        }
        Ok(())
    }
}

/// This process's run: that of `sandbox-e2e run`, else that of nextest, else one of its own.
pub(crate) fn run() -> &'static RunId {
    static RUN: OnceLock<RunId> = OnceLock::new();
    RUN.get_or_init(|| {
        let environment = Environment::default();
        let leased = environment.text("SANDBOX_E2E_RUN").and_then(|id| id.parse().ok());
        leased.or_else(|| RunId::from_nextest(&environment.text("NEXTEST_RUN_ID")?)).unwrap_or_else(RunId::random)
    })
}
