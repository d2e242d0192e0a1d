//! The library's settings, each checked once.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::state_folder;
use crate::clients::environment::{DAY, Environment, check_duration};
use crate::clients::gateway::{PinnedGateway, Replicas};
use crate::model::faults::exploring::EXPLORER_VARIABLE;
use crate::model::names::{self, RunId};
use crate::model::proxy::{Detour, PROXY_VARIABLE};
use crate::model::upstream;
use crate::policy::sweep::Scope;
use crate::util::warn;
use crate::{Error, Result};

/// Names the pipe on which `sandbox-e2e run` takes its tests' [notices](crate::util::notices::Notice).
pub const NOTICES_VARIABLE: &str = "SANDBOX_E2E_NOTICES";

/// Names the gateway's supervisor topology. A chart lane sets it.
pub const TOPOLOGY_VARIABLE: &str = "SANDBOX_E2E_TOPOLOGY";

/// Set for the explorer and for a teardown, whose gateway goes with its database. A record that the
/// gateway will not drop is then no leak.
pub const DISPOSABLE_VARIABLE: &str = "SANDBOX_E2E_DISPOSABLE_GATEWAY";

/// Names a folder in which tests that no `sandbox-e2e run` has started make a folder for their evidence.
/// `sandbox-e2e env` sets it.
pub const RUNS_VARIABLE: &str = "SANDBOX_E2E_RUNS_DIR";

/// Where runs have their folders unless the user names one.
pub const DEFAULT_RUNS_DIR: &str = "target/sandbox-e2e";

const GATEWAYS_WORD: &str = "gateway";

/// Settings that a test gives in code. Each takes the place of its variable.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Overrides {
    /// Names and paths, which the CLI and the watchdog get as variables.
    #[serde(skip)]
    pub environment: Environment,
    pub host_address: Option<IpAddr>,
    pub operation_timeout: Option<Duration>,
    pub delete_timeout: Option<Duration>,
    pub audit_timeout: Option<Duration>,
    pub scope: Option<Scope>,
    pub keep_failed: Option<bool>,
    pub strict: Option<bool>,
}

/// What the environment asks for. `docs/settings.md` describes each variable.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The environment that these came from, and that the CLI runs in.
    pub environment: Environment,
    /// The kubeconfig context, with the variable that named it.
    pub context: Option<(&'static str, String)>,
    /// The namespace of the gateway's sandboxes.
    pub namespace: String,
    /// The workspace of a sandbox that names none.
    pub workspace: String,
    /// The image of a sandbox that names none.
    pub image: Option<String>,
    /// Whether sandboxes take `exec`, `connect`, uploads and forwards.
    pub has_sessions: bool,
    pub replicas: Replicas,
    /// See [`DISPOSABLE_VARIABLE`].
    pub records_are_disposable: bool,
    /// The whole budget for one removal.
    pub delete_timeout: Duration,
    /// How long the audit waits for a removed sandbox's Pods and other dependents to go.
    pub audit_timeout: Duration,
    /// The deadline of every other operation.
    pub operation_timeout: Duration,
    /// How long a state that rarely mends, such as failing image pulls, may last before a wait gives up.
    pub stuck_timeout: Duration,
    /// What the auditor looks at.
    pub scope: Scope,
    /// Whether the gateway's word that a sandbox has gone will do, where no context is set.
    pub trusts_gateway: bool,
    /// Whether a test may keep anything. One that the explorer runs may not, as it is run many times and meant to fail.
    pub may_keep: bool,
    /// Whether a failed test's sandboxes stay.
    pub keep_failed: bool,
    /// How long they stay.
    pub keep_for: Duration,
    /// Whether a test fails when the gateway drops a record and leaves its resource.
    pub strict: bool,
    /// The run's folder.
    pub artifacts: Option<PathBuf>,
    /// The API server's audit log.
    pub audit_log: Option<PathBuf>,
    /// The run that `sandbox-e2e run` holds a Lease for.
    pub leased_run: Option<RunId>,
    /// Where ledgers live.
    pub state_dir: PathBuf,
    pub gateway: PinnedGateway,
    /// What the test has given in code.
    pub overrides: Overrides,
}

impl Settings {
    /// Reads and checks every setting. Paths and the gateway are fixed here, so a later change of
    /// folder, variable or active gateway does not affect them.
    pub fn read(environment: Environment) -> Result<Self> {
        Self::with(Overrides { environment, ..Overrides::default() })
    }

    /// Like [`read`](Self::read). A variable that is overridden is not read.
    pub(crate) fn with(overrides: Overrides) -> Result<Self> {
        let mut environment = overrides.environment.clone();
        let detour = leave_detour(&mut environment);
        pin_locations(&mut environment);
        let env = &environment;
        let timeout = |given: Option<Duration>, name, seconds| match given {
            Some(given) => check_duration(name, given, DAY),
            None => env.duration(name, Duration::from_secs(seconds)),
        };
        let audits = [("namespace", Scope::Namespace), ("owned", Scope::Owned), (GATEWAYS_WORD, Scope::Namespace)];
        let scope = || env.choice("SANDBOX_E2E_AUDIT", &audits);
        let may_keep = env.text(EXPLORER_VARIABLE).is_none();
        let keep_failed = || env.choice("SANDBOX_E2E_KEEP", &[("never", false), ("failed", true)]);
        Ok(Self {
            context: context(env)?,
            namespace: namespace(env)?,
            workspace: env.text("OPENSHELL_WORKSPACE").unwrap_or("default".into()),
            image: env.text("SANDBOX_E2E_IMAGE"),
            has_sessions: upstream::has_sessions(env.text(TOPOLOGY_VARIABLE).as_deref()),
            replicas: Replicas::read(env),
            records_are_disposable: env.flag(DISPOSABLE_VARIABLE)?,
            delete_timeout: timeout(overrides.delete_timeout, "SANDBOX_E2E_DELETE_TIMEOUT", 90)?,
            audit_timeout: timeout(overrides.audit_timeout, "SANDBOX_E2E_AUDIT_TIMEOUT", 120)?,
            operation_timeout: timeout(overrides.operation_timeout, "SANDBOX_E2E_OPERATION_TIMEOUT", 600)?,
            stuck_timeout: timeout(None, "SANDBOX_E2E_STUCK_TIMEOUT", 30)?,
            scope: overrides.scope.map_or_else(scope, Ok)?,
            trusts_gateway: env
                .text("SANDBOX_E2E_AUDIT")
                .is_some_and(|audit| audit.eq_ignore_ascii_case(GATEWAYS_WORD)),
            may_keep,
            keep_failed: overrides.keep_failed.map_or_else(keep_failed, Ok)? && may_keep,
            keep_for: env.duration_up_to("SANDBOX_E2E_KEEP_FOR", DAY, DAY * 30)?,
            strict: overrides.strict.map_or_else(|| env.flag("SANDBOX_E2E_STRICT"), Ok)?,
            artifacts: env.path("SANDBOX_E2E_ARTIFACTS"),
            audit_log: env.path("SANDBOX_E2E_AUDIT_LOG"),
            leased_run: leased_run(env)?,
            state_dir: env.path("SANDBOX_E2E_STATE_DIR").unwrap_or_default(),
            gateway: PinnedGateway::new(env).with_detour(detour),
            environment,
            overrides,
        })
    }

    /// The address at which a sandbox reaches this machine.
    pub fn host_address(&self) -> Result<IpAddr> {
        let name = "OPENSHELL_E2E_HOST_GATEWAY_IP";
        let bad = |problem: String| Error::Setting { name, problem };
        match (self.overrides.host_address, self.environment.text(name)) {
            (Some(address), _) => Ok(address),
            (None, Some(text)) => text.parse().map_err(|_| bad(format!("`{text}` is not an IP address"))),
            (None, None) => {
                Err(bad("not set; set it to the address at which the cluster's Pods reach this machine".into()))
            }
        }
    }

    /// The folder for the evidence of `run`, if it is to have any.
    pub(crate) fn run_folder(&self, run: &RunId) -> Option<PathBuf> {
        // A run gives its tests a folder, or else means them to have none, as the explorer does.
        if self.artifacts.is_some() || self.leased_run.is_some() {
            return self.artifacts.clone();
        }
        let folder = self.environment.path(RUNS_VARIABLE)?.join(run.to_string());
        // The user has not asked for this folder, so it fails no test.
        let complain = |cause| warn(format_args!("no evidence is saved: cannot create {}: {cause}", folder.display()));
        std::fs::create_dir_all(&folder).map_err(complain).ok().map(|()| folder)
    }

    /// Finds the OpenShell CLI.
    pub fn cli(&self) -> Result<PathBuf> {
        find_cli(&self.environment)
    }

    /// Until when the things of a test that `has_failed` stay, if they do.
    pub fn keep_until(&self, has_failed: bool) -> Option<SystemTime> {
        (has_failed && self.keep_failed).then(|| SystemTime::now() + self.keep_for)
    }

    /// The longest that one step of a removal may take, so that later steps still get their turn.
    pub fn step_timeout(&self) -> Duration {
        (self.delete_timeout / 4).min(Duration::from_secs(10))
    }
}

/// Points `environment` straight at the gateway if it leads through the gateway proxy, and returns that way.
fn leave_detour(environment: &mut Environment) -> Option<Detour> {
    let detour: Detour = serde_json::from_str(&environment.text(PROXY_VARIABLE)?).ok()?;
    let is_in_force = detour.proxied.iter().all(|(name, value)| environment.text(name).as_ref() == Some(value));
    is_in_force.then_some(detour).inspect(|detour| environment.change(detour.direct.clone()))
}

/// Fixes each variable that says where something is. The watchdog inherits the result.
fn pin_locations(environment: &mut Environment) {
    environment.set(state_folder::VARIABLE, state_folder::of(environment));
    let defaults = [
        ("XDG_CONFIG_HOME", std::env::home_dir().map(|home| home.join(".config"))),
        ("SANDBOX_E2E_ARTIFACTS", None),
        (RUNS_VARIABLE, None),
        ("SANDBOX_E2E_AUDIT_LOG", None),
        ("OPENSHELL_SYSTEM_GATEWAY_DIR", None),
    ];
    for (name, default) in defaults {
        match default.filter(|_| environment.text(name).is_none()) {
            Some(path) => environment.set(name, path),
            None => environment.pin_path(name),
        }
    }
    if let Ok(files) = std::env::join_paths(environment.kubeconfigs()) {
        environment.set("KUBECONFIG", files);
    }
    if let Ok(cli) = find_cli(environment) {
        environment.set("OPENSHELL_BIN", cli);
    }
    for name in ["OPENSHELL_GATEWAY", "OPENSHELL_GATEWAY_ENDPOINT", "OPENSHELL_GATEWAY_INSECURE", "OPENSHELL_WORKSPACE"]
    {
        environment.pin(name);
    }
}

fn find_cli(environment: &Environment) -> Result<PathBuf> {
    let name = "OPENSHELL_BIN";
    let given = environment.text(name);
    let found = which::which(given.as_deref().unwrap_or("openshell")).ok();
    found.and_then(|path| std::path::absolute(path).ok()).ok_or_else(|| Error::Setting {
        name,
        problem: match given {
            Some(path) => format!("`{path}` is not a program that can be run"),
            None => "not set, and there is no `openshell` on PATH; set it to the OpenShell CLI".into(),
        },
    })
}

/// A lane sets the first variable, and a user the second.
pub fn context(env: &Environment) -> Result<Option<(&'static str, String)>> {
    let names = ["OPENSHELL_E2E_KUBE_CONTEXT_ACTIVE", "OPENSHELL_E2E_KUBE_CONTEXT"];
    match names.map(|name| env.text(name).map(|context| (name, context))) {
        [Some((of_a_lane, active)), Some((name, named))] if active != named => Err(Error::setting(
            name,
            format!(
                "it names {named}, but {of_a_lane} names {active}, as in a shell that a lane has set up; unset one of them"
            ),
        )),
        [active, named] => Ok(active.or(named)),
    }
}

fn namespace(env: &Environment) -> Result<String> {
    let name = "OPENSHELL_E2E_SANDBOX_NAMESPACE";
    let text = env.text(name).unwrap_or("openshell".into());
    if names::is_dns_label(&text) {
        return Ok(text);
    }
    let problem = format!("`{text}` is not a namespace: use at most 63 lower-case letters, digits and inner hyphens");
    Err(Error::Setting { name, problem })
}

fn leased_run(env: &Environment) -> Result<Option<RunId>> {
    let name = "SANDBOX_E2E_RUN";
    env.text(name).map(|text| text.parse().map_err(|problem| Error::Setting { name, problem })).transpose()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(pairs: &[(&'static str, &str)]) -> Result<Settings> {
        let mut environment = Environment::default();
        pairs.iter().for_each(|(name, value)| environment.set(name, value));
        Settings::read(environment)
    }

    #[test]
    fn untidy_values_work_like_clean_ones() {
        let settings = read(&[
            ("OPENSHELL_E2E_KUBE_CONTEXT_ACTIVE", " "),
            ("OPENSHELL_E2E_KUBE_CONTEXT", "kind-e2e\r"),
            ("OPENSHELL_E2E_SANDBOX_NAMESPACE", ""),
            ("SANDBOX_E2E_DELETE_TIMEOUT", " 5 S "),
            ("SANDBOX_E2E_AUDIT", "Owned"),
            ("SANDBOX_E2E_KEEP", "FAILED\r\n"),
            ("SANDBOX_E2E_STRICT", "True"),
        ])
        .unwrap();
        assert_eq!(settings.context, Some(("OPENSHELL_E2E_KUBE_CONTEXT", "kind-e2e".into())));
        assert_eq!(settings.namespace, "openshell");
        assert_eq!(settings.delete_timeout, Duration::from_secs(5));
        assert_eq!((settings.scope, settings.keep_failed, settings.strict), (Scope::Owned, true, true));
    }

    #[test]
    fn an_override_is_checked_and_its_variable_is_not_read() {
        let mut overrides = Overrides { delete_timeout: Some(Duration::from_nanos(1)), ..Overrides::default() };
        overrides.environment.set("SANDBOX_E2E_DELETE_TIMEOUT", "soon");
        assert_eq!(Settings::with(overrides.clone()).unwrap().delete_timeout, Duration::from_nanos(1));
        let error = Settings::with(Overrides { audit_timeout: Some(Duration::ZERO), ..overrides }).unwrap_err();
        assert_eq!(error.to_string(), "SANDBOX_E2E_AUDIT_TIMEOUT: `0s` must be above zero and at most 24h");
    }

    #[test]
    fn a_bad_value_names_its_variable_and_the_remedy() {
        let bad = [
            ("SANDBOX_E2E_DELETE_TIMEOUT", "90"),
            ("SANDBOX_E2E_AUDIT_TIMEOUT", "0s"),
            ("SANDBOX_E2E_OPERATION_TIMEOUT", "900years"),
            ("SANDBOX_E2E_KEEP", "always"),
            ("OPENSHELL_E2E_SANDBOX_NAMESPACE", "a/../b"),
            ("SANDBOX_E2E_RUN", "nightly-7"),
        ];
        insta::assert_snapshot!(bad.map(|pair| read(&[pair]).unwrap_err().to_string()).join("\n"), @r"
        SANDBOX_E2E_DELETE_TIMEOUT: `90` is not a duration; write a number and a unit, such as 90s or 2m
        SANDBOX_E2E_AUDIT_TIMEOUT: `0s` must be above zero and at most 24h
        SANDBOX_E2E_OPERATION_TIMEOUT: `900years` must be above zero and at most 24h
        SANDBOX_E2E_KEEP: `always` is not one of never, failed
        OPENSHELL_E2E_SANDBOX_NAMESPACE: `a/../b` is not a namespace: use at most 63 lower-case letters, digits and inner hyphens
        SANDBOX_E2E_RUN: `nightly-7` is not a run id, which is the 6 letters and digits after `e2e-` in a sandbox's name
        ");
    }
}
