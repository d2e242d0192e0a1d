//! The simulator's settings: which OpenShell version it imitates, and which faults it has.

use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

/// The address at which a sandbox reaches this machine. Its policy does not apply to its own loopback, `127.0.0.1`.
pub const HOST: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 2);

/// The simulator's settings, read from the CLI's environment. An SDK's calls get those of the gateway's.
///
/// | Variable | Values |
/// |---|---|
/// | `SANDBOX_SIM_FAULTS` | comma-separated faults, some with `=DURATION` |
/// | `SANDBOX_SIM_VERSION` | `0.0.111` (default) or `0.1` |
/// | `SANDBOX_SIM_WORKSPACE_MODE` | `shared` (default) or `managed` |
/// | `SANDBOX_SIM_WARM_POOL` | `0` (default) or `1` |
/// | `SANDBOX_SIM_NAMESPACE` | default `openshell`; each namespace has a gateway of its own |
/// | `SANDBOX_SIM_SLOW_STEP` | `0s` stops a race fault from slowing its step down; default `500ms` |
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Behaviour {
    pub(crate) faults: Faults,
    /// Whether it answers as OpenShell 0.1 does.
    pub(crate) modern: bool,
    /// Whether each workspace gets a namespace of its own.
    pub(crate) managed: bool,
    /// Whether a create claims a spare Sandbox resource, and leaves another for the next.
    #[serde(default)]
    pub(crate) warm_pool: bool,
    /// The gateway's namespace, which also tells one simulated gateway from another.
    pub(crate) namespace: String,
    /// At zero, a race fault shows only when a request to the API server fails or is delayed.
    #[serde(default)]
    pub(crate) slow_step: Duration,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Faults {
    pub(crate) gateway_down: bool,
    pub(crate) create_fails: bool,
    pub(crate) create_slow: Duration,
    pub(crate) supervisor_silent: bool,
    pub(crate) configuration_rejected: bool,
    pub(crate) start_hangs: bool,
    pub(crate) delete_hangs: bool,
    pub(crate) delete_fails: bool,
    pub(crate) delete_refused: Duration,
    pub(crate) delete_loses_resource: bool,
    pub(crate) pod_lingers: Duration,
    pub(crate) stale_cleanup: bool,
    pub(crate) early_fence: bool,
    pub(crate) poll_during_start: bool,
    pub(crate) ends_with_caller: bool,
    pub(crate) lost_session_is_final: bool,
}

impl Behaviour {
    pub(crate) fn version(&self) -> &'static str {
        if self.modern { "0.1.7" } else { "0.0.111" }
    }

    pub(crate) fn managed_namespace(&self, workspace: &str) -> String {
        format!("openshell-{}-{workspace}", self.namespace)
    }

    /// Reads and checks the variables.
    pub fn from_environment() -> Result<Self> {
        let faults = variable("SANDBOX_SIM_FAULTS").unwrap_or_default().to_lowercase();
        let slow_step = variable("SANDBOX_SIM_SLOW_STEP").unwrap_or("500ms".into()).to_lowercase();
        Ok(Self {
            faults: Faults::parse(&faults).context("SANDBOX_SIM_FAULTS")?,
            modern: differs_from_default("SANDBOX_SIM_VERSION", "0.0.111", "0.1")?,
            managed: differs_from_default("SANDBOX_SIM_WORKSPACE_MODE", "shared", "managed")?,
            warm_pool: differs_from_default("SANDBOX_SIM_WARM_POOL", "0", "1")?,
            namespace: variable("SANDBOX_SIM_NAMESPACE").unwrap_or("openshell".into()),
            slow_step: humantime::parse_duration(&slow_step)
                .with_context(|| format!("SANDBOX_SIM_SLOW_STEP: `{slow_step}` is not a duration such as 500ms"))?,
        })
    }
}

impl Faults {
    fn parse(list: &str) -> Result<Self> {
        let mut faults = Self::default();
        for fault in list.split(',').map(str::trim).filter(|fault| !fault.is_empty()) {
            let (name, value) = fault.split_once('=').map_or((fault, None), |(name, value)| (name.trim(), Some(value)));
            let duration = || {
                humantime::parse_duration(value.unwrap_or("2s").trim())
                    .with_context(|| format!("`{fault}` needs a duration such as 2s"))
            };
            match (name, value) {
                ("create-slow", _) => faults.create_slow = duration()?,
                ("delete-refused", _) => faults.delete_refused = duration()?,
                ("pod-lingers", _) => faults.pod_lingers = duration()?,
                ("gateway-down", None) => faults.gateway_down = true,
                ("create-fails", None) => faults.create_fails = true,
                ("supervisor-silent", None) => faults.supervisor_silent = true,
                ("configuration-rejected", None) => faults.configuration_rejected = true,
                ("delete-hangs", None) => faults.delete_hangs = true,
                ("delete-fails", None) => faults.delete_fails = true,
                ("delete-loses-resource", None) => faults.delete_loses_resource = true,
                ("stale-cleanup", None) => faults.stale_cleanup = true,
                ("early-fence", None) => faults.early_fence = true,
                ("poll-during-start", None) => faults.poll_during_start = true,
                ("ends-with-caller", None) => faults.ends_with_caller = true,
                ("lost-session-is-final", None) => faults.lost_session_is_final = true,
                ("start-hangs", None) => faults.start_hangs = true,
                _ => bail!(
                    "`{fault}` is not one of gateway-down, create-fails, create-slow[=2s], supervisor-silent, \
                     configuration-rejected, start-hangs, delete-hangs, delete-fails, delete-refused[=2s], \
                     delete-loses-resource, pod-lingers[=2s], ends-with-caller, lost-session-is-final, stale-cleanup, \
                     early-fence, poll-during-start"
                ),
            }
        }
        Ok(faults)
    }
}

/// Reads an environment variable. A blank variable counts as unset.
#[expect(clippy::disallowed_methods, reason = "the simulator reads its environment only here")]
pub(crate) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// Reads a variable that has two allowed values.
fn differs_from_default(name: &str, default: &str, other: &str) -> Result<bool> {
    match variable(name).map(|value| value.to_lowercase()) {
        Some(value) if value != default && value != other => {
            bail!("{name}: `{value}` is not one of {default}, {other}")
        }
        value => Ok(value.is_some_and(|value| value == other)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn faults_may_be_untidy_but_not_unknown() {
        let expected = Faults { delete_hangs: true, pod_lingers: Duration::from_millis(500), ..Faults::default() };
        assert_eq!(Faults::parse(" delete-hangs , pod-lingers = 500ms,").unwrap(), expected);
        assert!(Faults::parse("delete-hang").unwrap_err().to_string().starts_with("`delete-hang` is not one of "));
        assert_eq!(
            Faults::parse("create-slow=3").unwrap_err().to_string(),
            "`create-slow=3` needs a duration such as 2s"
        );
    }
}
