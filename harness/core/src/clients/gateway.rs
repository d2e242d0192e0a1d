//! Which gateway the CLI talks to.
//!
//! The CLI reads its active gateway from disk on every call, so an `openshell gateway select` in the
//! middle of a test would send a removal to the wrong one. The harness reads that choice once, and
//! names the gateway in the environment of every later call.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

use super::environment::Environment;
use crate::model::command_line::CommandLine;
use crate::model::faults::protocol::REPLICAS_VARIABLE;
use crate::model::proxy::Detour;
use crate::{Error, Result};

const NAME: &str = "OPENSHELL_GATEWAY";
const ENDPOINT: &str = "OPENSHELL_GATEWAY_ENDPOINT";

/// The variables from which the CLI works out its gateway.
pub(crate) const VARIABLES: [&str; 5] = [NAME, ENDPOINT, "XDG_CONFIG_HOME", "HOME", "OPENSHELL_SYSTEM_GATEWAY_DIR"];

/// A gateway as the CLI is told of it. The endpoint says where it is, and the name selects the
/// stored credentials.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gateway {
    pub name: Option<String>,
    pub endpoint: Option<String>,
}

impl Gateway {
    /// Whether both mean one gateway. A registered one keeps its name when its forwarded port changes.
    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        self.name == other.name && (self.name.is_some() || self.endpoint == other.endpoint)
    }
}

/// Where each replica of the gateway is reached. A lane without `--replicas` has one, at the gateway's own endpoint.
#[derive(Clone, Debug)]
pub struct Replicas(Vec<String>);

impl Replicas {
    pub fn read(environment: &Environment) -> Self {
        Self(environment.text(REPLICAS_VARIABLE).unwrap_or_default().split_whitespace().map(String::from).collect())
    }

    pub fn count(&self) -> usize {
        self.0.len().max(1)
    }

    /// Fails unless the lane has that replica. `None` stands for the gateway's own endpoint.
    pub fn endpoint(&self, replica: usize) -> Result<Option<&str>> {
        if (1..=self.count()).contains(&replica) {
            return Ok(self.0.get(replica - 1).map(String::as_str));
        }
        Err(Error::Invalid(format!(
            "there is no replica {replica}: they count from 1, and this lane has {}; for more, pass --replicas",
            self.count()
        )))
    }
}

/// The gateway that was chosen when the settings were read, or else the first one chosen after that.
#[derive(Clone, Debug)]
pub struct PinnedGateway {
    pinned: Arc<OnceLock<Gateway>>,
    /// What the environment says.
    asked: Gateway,
    /// The CLI's configuration folders: the user's, then the system's.
    folders: Vec<PathBuf>,
    /// The way through the gateway proxy, if the test's environment had one.
    detour: Option<Detour>,
}

impl PinnedGateway {
    pub(super) fn new(environment: &Environment) -> Self {
        let user = environment.path("XDG_CONFIG_HOME").map(|config| config.join("openshell"));
        let system = environment.path("OPENSHELL_SYSTEM_GATEWAY_DIR").unwrap_or("/etc/openshell".into());
        let asked = Gateway { name: environment.text(NAME), endpoint: environment.text(ENDPOINT) };
        let pin =
            Self { pinned: Arc::default(), asked, folders: user.into_iter().chain([system]).collect(), detour: None };
        pin.get();
        pin
    }

    pub(super) fn with_detour(self, detour: Option<Detour>) -> Self {
        Self { detour, ..self }
    }

    /// Whether the gateway proxy sees what the test creates by other means than a guard.
    pub(crate) fn is_proxied(&self) -> bool {
        self.detour.is_some()
    }

    /// The gateway for a ledger, unless its endpoint may hold a password.
    pub(crate) fn to_store(&self) -> Option<Gateway> {
        self.get().filter(|gateway| !gateway.endpoint.iter().any(|url| url.contains('@'))).cloned()
    }

    /// The folder in which the CLI keeps the gateway's metadata and credentials.
    pub fn folder(&self) -> Option<PathBuf> {
        // The SDKs use the active gateway even where an endpoint is set.
        let Gateway { name, endpoint } = self.get()?;
        let name = name
            .clone()
            .or_else(|| self.read("active_gateway").filter(|name| self.registered_endpoint(name) == *endpoint))?;
        let mut folders = self.folders.iter().map(|folder| folder.join("gateways").join(&name));
        folders.find(|folder| folder.join("metadata.json").exists())
    }

    /// The gateway that another process has pinned.
    pub fn to(gateway: Gateway) -> Self {
        Self { pinned: Arc::new(gateway.clone().into()), asked: gateway, folders: Vec::new(), detour: None }
    }

    /// The same gateway, with its credentials, at another endpoint.
    pub(crate) fn at(&self, endpoint: &str) -> Self {
        Self::to(Gateway { name: self.get().and_then(|gateway| gateway.name.clone()), endpoint: Some(endpoint.into()) })
    }

    /// `None` while no gateway has been chosen.
    pub fn get(&self) -> Option<&Gateway> {
        self.pinned.get().or_else(|| self.resolve().map(|gateway| self.pinned.get_or_init(|| gateway)))
    }

    /// Follows the CLI's own order: an endpoint, then a name, then the active gateway.
    fn resolve(&self) -> Option<Gateway> {
        if self.asked.endpoint.is_some() {
            return Some(self.asked.clone());
        }
        let name = self.asked.name.clone().or_else(|| self.read("active_gateway"))?;
        Some(Gateway { endpoint: self.registered_endpoint(&name), name: Some(name) })
    }

    /// Fails if the environment has a gateway's name and another gateway's endpoint. The CLI would pass over the name.
    pub fn check_agreement(&self, replicas: &Replicas) -> Result<()> {
        let Gateway { name: Some(name), endpoint: Some(given) } = &self.asked else { return Ok(()) };
        let is_given =
            |endpoint: &String| endpoint.trim_end_matches('/').eq_ignore_ascii_case(given.trim_end_matches('/'));
        match self.registered_endpoint(name) {
            Some(registered) if !is_given(&registered) && !replicas.0.iter().any(is_given) => Err(Error::setting(
                NAME,
                format!("gateway {name} is at {registered}, but {ENDPOINT} is {given}; unset one of them"),
            )),
            _ => Ok(()),
        }
    }

    fn registered_endpoint(&self, name: &str) -> Option<String> {
        let metadata: serde_json::Value =
            serde_json::from_str(&self.read(&format!("gateways/{name}/metadata.json"))?).ok()?;
        metadata["gateway_endpoint"].as_str().map(String::from)
    }

    fn read(&self, file: &str) -> Option<String> {
        let texts = self.folders.iter().filter_map(|folder| fs::read_to_string(folder.join(file)).ok());
        texts.map(|text| text.trim().to_owned()).find(|text| !text.is_empty())
    }

    /// Points `command` at the pinned gateway, unless its arguments name a gateway or manage them.
    pub(crate) fn apply(&self, command: &mut Command) {
        let arguments: Vec<_> = command.get_args().map(|word| word.to_string_lossy().into_owned()).collect();
        let line = CommandLine::parse(&arguments);
        let manages_them = matches!(line.words.first(), Some(&("gateway" | "gw")));
        if let Some(Gateway { name, endpoint }) = self.get().filter(|_| !line.names_a_gateway() && !manages_them) {
            for (variable, value) in [(NAME, name), (ENDPOINT, endpoint)] {
                match value {
                    Some(value) => command.env(variable, value),
                    None => command.env_remove(variable),
                };
            }
            if let Some(detour) = self.detour.as_ref().filter(|_| line.creates_without_a_mark()) {
                command.envs(&detour.proxied);
                if !detour.proxied.contains_key(ENDPOINT) {
                    command.env_remove(ENDPOINT);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_choice_stays_unless_a_call_makes_its_own() {
        let config = tempfile::tempdir().unwrap();
        let select = |name: &str| {
            let folder = config.path().join("openshell/gateways").join(name);
            fs::create_dir_all(&folder).unwrap();
            fs::write(folder.join("metadata.json"), format!(r#"{{"gateway_endpoint": "http://{name}"}}"#)).unwrap();
            fs::write(config.path().join("openshell/active_gateway"), format!("{name}\r\n")).unwrap();
        };
        let mut environment = Environment::default();
        VARIABLES.into_iter().for_each(|name| environment.set(name, config.path()));
        [NAME, ENDPOINT].into_iter().for_each(|name| environment.unset(name));
        let pin = PinnedGateway::new(&environment);
        let variables = |line: &str| {
            let mut command = Command::new("openshell");
            pin.apply(command.args(line.split(' ')));
            command.get_envs().flat_map(|(_, value)| value).map(|value| value.display().to_string()).collect::<Vec<_>>()
        };

        assert!(variables("sandbox list").is_empty());
        for name in ["first", "second"] {
            select(name);
            assert_eq!(variables("--gateway-insecure sandbox exec -- ls -g"), ["first", "http://first"]);
        }
        for line in ["-g second sandbox list", "-gsecond sandbox list", "gateway list"] {
            assert!(variables(line).is_empty(), "{line}");
        }
    }
}
