//! What all the tests of one process share.

use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use serde_json::Value;

use crate::Result;
use crate::cleanup::abandoned;
use crate::cleanup::backends::Backends;
use crate::cleanup::watchdog::Watchdog;
use crate::clients::cli::Cli;
use crate::clients::environment::Environment;
use crate::clients::settings::{Overrides, Settings};
use crate::model::names::RunId;
use crate::store::ledger::{Entry, Ledger};
use crate::store::run_folder::recording_cli::RecordingCli;
use crate::util::announce;
use crate::util::deadline::Deadline;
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
    pub(crate) fn shared(overrides: &Overrides) -> Result<Arc<Self>> {
        static SHARED: Mutex<Vec<(Overrides, Arc<ProcessState>)>> = Mutex::new(Vec::new());
        let mut shared = lock(&SHARED);
        if let Some((_, state)) = shared.iter().find(|(known, _)| known == overrides) {
            return Ok(Arc::clone(state));
        }
        let settings = Settings::with(overrides.clone())?;
        let cli = Cli::new(&settings)?;
        let backends = Backends::new(settings)?;
        backends.report_to_run();
        // `sandbox-e2e run` does this for its tests.
        if backends.settings.leased_run.is_none() {
            tell_of_abandoned(&backends, &cli);
        }
        if backends.cluster.is_none() {
            tell_of_missing_context(&cli);
        }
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
        if let Some(gateway) = self.gateway_entry().filter(|_| self.gateway_is_recorded.get().is_none()) {
            self.ledger.append(&gateway)?;
            self.gateway_is_recorded.get_or_init(|| ());
        }
        Ok(())
    }

    /// The same for the `ledger` of a shared sandbox, which gets a watchdog of its own.
    pub(super) fn watch_over(&self, ledger: &Ledger) -> Result<()> {
        self.watchdog.start_another(ledger)?;
        self.gateway_entry().map_or(Ok(()), |gateway| ledger.append(&gateway))
    }

    /// An endpoint may hold a password, which must not reach the disk.
    fn gateway_entry(&self) -> Option<Entry> {
        let gateway = self.backends.settings.gateway.get()?;
        (!gateway.endpoint.iter().any(|url| url.contains('@'))).then(|| Entry::Gateway(gateway.clone()))
    }
}

/// Removes what earlier runs on this machine have left. That is no fault of this one, so it fails nothing.
fn tell_of_abandoned(backends: &Backends, cli: &Cli) {
    let outcomes = abandoned::finish(backends, &RecordingCli::outside_any_test(cli.clone()), Some(run()), None);
    for outcome in outcomes.unwrap_or_else(|error| vec![Err(error)]) {
        match outcome {
            Ok(name) => announce(format_args!("sandbox-harness: removed {name}, which an earlier run had left")),
            Err(error) => announce(format_args!("warning: {error}")),
        }
    }
}

/// Without a context nothing is audited, which is right only if the gateway does not use Kubernetes.
fn tell_of_missing_context(cli: &Cli) {
    let info = cli.by(Deadline::after(Duration::from_secs(10))).run(["gateway", "info", "-o", "json"]);
    let info: Value = info.ok().and_then(|info| serde_json::from_str(info.stdout()).ok()).unwrap_or_default();
    // Only the gateway's administrators may ask.
    let verb = match info["compute_drivers"].as_array().filter(|drivers| !drivers.is_empty()) {
        Some(drivers) if drivers.iter().all(|driver| driver["name"] != "kubernetes") => return,
        Some(_) => "runs",
        None => "may run",
    };
    announce(format_args!(
        "warning: the gateway {verb} its sandboxes on Kubernetes, but OPENSHELL_E2E_KUBE_CONTEXT is not set\n  \
so nothing is audited, and a Sandbox, Pod or volume that it leaves goes unseen; set it to that cluster's context"
    ));
}

/// This process's run: that of `sandbox-e2e run`, else that of nextest, else one of its own.
pub fn run() -> &'static RunId {
    static RUN: OnceLock<RunId> = OnceLock::new();
    RUN.get_or_init(|| {
        let environment = Environment::default();
        let leased = environment.text("SANDBOX_E2E_RUN").and_then(|id| id.parse().ok());
        leased.or_else(|| RunId::of_token(&environment.text("NEXTEST_RUN_ID")?)).unwrap_or_else(RunId::random)
    })
}
