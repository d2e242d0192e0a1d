//! What the supervisor does for each run whose command is running: it keeps the run's gateway proxy, and its queue for room.

mod callers;
mod detour;
mod processes;
pub mod room;
mod scopes;
mod witness;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use sandbox_harness_core::attempt::proxied::{Findings, ProxiedRun};
use sandbox_harness_core::clients::environment::Environment;
use sandbox_harness_core::clients::settings::Settings;
use sandbox_harness_core::model::names::RunId;
use sandbox_harness_core::policy::verdicts::Verdicts;
use sandbox_harness_core::util::threads::lock;
use serde::{Deserialize, Serialize};

use self::detour::OpenDetour;
use self::room::Room;
use self::scopes::Scopes;
use self::witness::RunWitness;

pub use self::scopes::Announcement;

/// What a run tells the supervisor before it starts its command.
#[derive(Serialize, Deserialize)]
pub struct RunRequest {
    pub run: RunId,
    /// The parent of the command.
    pub process: u32,
    pub command: String,
    /// All of the run's, which lead straight to the gateway.
    pub variables: BTreeMap<String, String>,
    /// Whether the lane has started the gateway for this run alone.
    pub owns_gateway: bool,
    pub max_sandboxes: Option<usize>,
    /// Without this, the run has only a queue.
    pub wants_proxy: bool,
}

/// What it tells once the command has ended.
#[derive(Default, Serialize, Deserialize)]
pub struct Ending {
    pub verdicts: Verdicts,
    pub leftovers_fail: bool,
}

/// The variables that lead the command through the proxy, or why that cannot stand in between.
pub type Way = Result<BTreeMap<String, String>, String>;

pub struct ActiveRun {
    pub room: Arc<Room>,
    pub scopes: Arc<Scopes>,
    proxied: Arc<ProxiedRun>,
    /// `None` once the run has ended.
    detour: Mutex<Option<Option<OpenDetour>>>,
}

impl ActiveRun {
    /// `scratch` is the lane's private folder.
    pub fn begin(request: RunRequest, scratch: &Path) -> Result<(Self, Way)> {
        let settings = Settings::read(Environment::of_exactly(request.variables.clone()))?;
        let room = Arc::new(Room::new(&settings, request.max_sandboxes)?);
        let proxied = Arc::new(ProxiedRun::begin(request.run.clone(), settings.clone())?);
        let scopes = Scopes::start(Arc::clone(&proxied), Arc::clone(&room), &request);
        let witness = RunWitness {
            proxied: Arc::clone(&proxied),
            scopes: Arc::clone(&scopes),
            room: Arc::clone(&room),
            owns_gateway: request.owns_gateway,
            timeout: settings.operation_timeout,
        };
        let opened = request.wants_proxy.then(|| OpenDetour::open(&request.run, &settings, scratch, Arc::new(witness)));
        let (detour, way) = match opened.transpose() {
            Ok(None) => (None, Ok(BTreeMap::new())),
            Ok(Some((detour, variables))) => (Some(detour), Ok(variables)),
            Err(error) => (None, Err(format!("{error:#}"))),
        };
        Ok((Self { room, scopes, proxied, detour: Mutex::new(Some(detour)) }, way))
    }

    /// Closes the proxy, and removes what its callers have left. A second call waits for the first, and finds nothing.
    pub fn end(&self, ending: &Ending) -> Findings {
        let mut detour = lock(&self.detour);
        if detour.take().is_none() {
            return Findings::default();
        }
        self.scopes.end_all();
        self.proxied.finish(&ending.verdicts, ending.leftovers_fail)
    }
}
