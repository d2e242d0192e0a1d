//! What all the tests of one process share.

use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use serde_json::Value;

use crate::cleanup::abandoned;
use crate::cleanup::backends::Backends;
use crate::cleanup::watchdog::Watchdog;
use crate::clients::cli::Cli;
use crate::clients::environment::Environment;
use crate::clients::settings::{Overrides, Settings};
use crate::model::error::Complaint;
use crate::model::names::RunId;
use crate::store::ledger::{Ledger, LedgerContents, Line};
use crate::store::run_folder::recording_cli::RecordingCli;
use crate::util::deadline::Deadline;
use crate::util::threads::lock;
use crate::util::{announce, open_files};
use crate::{Error, Result};

/// The settings, the clients, the ledger and the watchdog. The first test of a process sets them up.
pub(crate) struct ProcessState {
    pub(crate) backends: Backends,
    pub(crate) cli: Cli,
    pub(crate) ledger: Ledger,
    watchdog: Watchdog,
    gateway_is_recorded: OnceLock<()>,
    can_be_audited: OnceLock<()>,
}

impl ProcessState {
    /// The state for the tests that change the settings as `overrides` does. Settings are read on the
    /// first call, or again on the next after an error.
    pub(crate) fn of(overrides: &Overrides) -> Result<Arc<Self>> {
        static STATES: Mutex<Vec<(Overrides, Arc<ProcessState>)>> = Mutex::new(Vec::new());
        let mut states = lock(&STATES);
        if let Some((_, state)) = states.iter().find(|(known, _)| known == overrides) {
            return Ok(Arc::clone(state));
        }
        // A suite may give each test settings of its own, and each of those has a ledger and a watchdog.
        states
            .retain(|(known, state)| *known == Overrides::default() || Arc::strong_count(state) > 1 || !state.retire());
        open_files::raise_limit();
        let settings = Settings::with(overrides.clone())?;
        if overrides.environment.changes().all(|(name, _)| name != "OPENSHELL_GATEWAY_ENDPOINT") {
            settings.gateway.check_agreement(&settings.replicas)?;
        }
        let cli = Cli::new(&settings)?;
        let backends = Backends::new(settings)?;
        backends.report_to_run();
        // `sandbox-e2e run` does this for its tests.
        if backends.settings.leased_run.is_none() {
            tell_of_abandoned(&backends, &cli);
            backends.ledgers.prune();
        }
        let ledger = Ledger::create(&backends.ledgers, run())?;
        let watchdog = Watchdog::start(&backends.settings, &ledger);
        let state = Arc::new(Self {
            backends,
            cli,
            ledger,
            watchdog,
            gateway_is_recorded: OnceLock::new(),
            can_be_audited: OnceLock::new(),
        });
        states.push((overrides.clone(), Arc::clone(&state)));
        Ok(state)
    }

    /// Ends the watchdog and closes the ledger if nothing is left for them, and says whether that was so.
    fn retire(&self) -> bool {
        let Some(contents) = self.ledger.contents().ok().flatten().filter(LedgerContents::is_settled) else {
            return false;
        };
        self.watchdog.dismiss();
        self.backends.ledgers.close(&contents)
    }

    /// Fails unless the removal of a sandbox could be confirmed. Without a context that takes a gateway which
    /// does not use Kubernetes, or the user's word that the gateway's will do.
    pub(crate) fn check_can_be_audited(&self) -> Result<()> {
        if self.backends.cluster.is_none()
            && !self.backends.settings.trusts_gateway
            && self.can_be_audited.get().is_none()
        {
            check_uses_no_kubernetes(&self.cli)?;
            self.can_be_audited.get_or_init(|| ());
        }
        Ok(())
    }

    /// Makes sure that whatever goes into the ledger next will be removed if this process dies: the
    /// watchdog is ready, the ledger is in its place, and it says which gateway to ask.
    pub(crate) fn prepare_to_own(&self) -> Result<()> {
        self.ledger.restore_if_deleted()?;
        self.watchdog.ensure(&self.ledger)?;
        if let Some(gateway) = self.gateway_entry().filter(|_| self.gateway_is_recorded.get().is_none()) {
            self.ledger.append(&gateway)?;
            self.gateway_is_recorded.get_or_init(|| ());
        }
        Ok(())
    }

    /// The same for the `ledger` of a shared sandbox, which gets a watchdog of its own.
    pub(crate) fn watch_over(&self, ledger: &Ledger) -> Result<()> {
        self.watchdog.start_another(ledger)?;
        self.gateway_entry().map_or(Ok(()), |gateway| ledger.append(&gateway))
    }

    fn gateway_entry(&self) -> Option<Line> {
        self.backends.settings.gateway.to_store().map(Line::Gateway)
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

fn check_uses_no_kubernetes(cli: &Cli) -> Result<()> {
    // Only the gateway's administrators may ask.
    let info = match cli.by(Deadline::after(Duration::from_secs(10))).run(["gateway", "info", "-o", "json"]) {
        Err(error) if error.is(Complaint::Unreachable) => return Err(error),
        info => info.ok().and_then(|info| serde_json::from_str::<Value>(info.stdout()).ok()).unwrap_or_default(),
    };
    let verb = match info["compute_drivers"].as_array().filter(|drivers| !drivers.is_empty()) {
        Some(drivers) if drivers.iter().all(|driver| driver["name"] != "kubernetes") => return Ok(()),
        Some(_) => "runs",
        None => "may run",
    };
    Err(Error::setting(
        "OPENSHELL_E2E_KUBE_CONTEXT",
        format!(
            "not set, and the gateway {verb} its sandboxes on Kubernetes, where a Sandbox, Pod or volume that it leaves \
             would go unseen\n  set it to that cluster's context; or, if the gateway's word will do, set SANDBOX_E2E_AUDIT=gateway"
        ),
    ))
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
