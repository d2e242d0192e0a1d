//! Every place where this user's tests run or have kept something: the lanes that are up, and other gateways.

use std::collections::HashSet;

use anyhow::{Result, bail};
use sandbox_e2e_host::ui;
use sandbox_harness_core::cleanup::backends::Backends;
use sandbox_harness_core::clients::environment::Environment;
use sandbox_harness_core::clients::state_folder;
use sandbox_harness_core::model::claim::{Claim, State};
use sandbox_harness_core::store::ledger::LedgerContents;

use crate::Config;
use crate::state::{LaneFolder, LaneRecord};

/// One such place, with the ledgers of its tests.
pub struct Site {
    pub reach: Reach,
    pub backends: Backends,
    pub ledgers: Vec<LedgerContents>,
}

pub enum Reach {
    Lane(Box<LaneRecord>),
    /// The cluster and the gateway that this shell's settings name.
    ThisShell,
    /// A cluster that neither a lane nor this shell names, so that only its ledgers can be read.
    OtherCluster,
}

impl Site {
    /// The lanes come first, including those of runs that are under way. Each ledger is in one site only.
    pub fn all(config: &Config) -> Result<Vec<Self>> {
        let mut lanes = LaneFolder::list(&config.environment)?;
        lanes.retain(|(folder, _)| folder.has_owner() && !folder.is_stopping());
        lanes.sort_by_key(|(_, record)| record.run.clone());
        let mut sites = Vec::new();
        for (_, record) in lanes {
            // A local lane has a state folder of its own, which its variables name.
            match record.applied_to(&outside_any_lane(config)?).and_then(|config| Ok(Backends::new(config.settings)?)) {
                // A lane that is still being set up has no variables yet, and no tests.
                Ok(backends) if record.local.variables.is_empty() => {
                    sites.push(Self { reach: Reach::Lane(record.into()), backends, ledgers: Vec::new() });
                }
                Ok(backends) => sites.push(Self::read(Reach::Lane(record.into()), backends)?),
                Err(error) => ui::warn(format_args!("{} cannot be read: {error:#}", record.describe())),
            }
        }
        // A shell may still have the settings of a lane that has gone.
        let has_state = state_folder::of(&config.environment).is_dir();
        if let Some(own) = has_state.then(|| Backends::new(config.settings.clone()).ok()).flatten() {
            let others = own.ledgers.of_other_clusters()?;
            sites.push(Self::read(Reach::ThisShell, own.clone())?);
            for ledgers in others {
                sites.push(Self::read(Reach::OtherCluster, Backends { ledgers, ..own.clone() })?);
            }
        }
        share_out(&mut sites);
        Ok(sites)
    }

    fn read(reach: Reach, backends: Backends) -> Result<Self> {
        Ok(Self { reach, ledgers: backends.ledgers.read_open(None)?, backends })
    }

    /// Finds the one sandbox of this `name` that a test has kept or still uses.
    pub fn find<'a>(sites: &'a [Self], name: &str) -> Result<(&'a Self, &'a LedgerContents, &'a Claim)> {
        let ledgers = sites.iter().flat_map(|site| site.ledgers.iter().map(move |ledger| (site, ledger)));
        let claims = ledgers.flat_map(|(site, ledger)| ledger.sandboxes().map(move |claim| (site, ledger, claim)));
        let mut present = Vec::from_iter(claims.filter(|(.., claim)| !claim.is_gone()));
        // A chosen name may have been kept before, and the latest is the one that a failure has just named.
        present.sort_by_key(|(.., claim)| claim.at);
        if let Some(found) = present.iter().rfind(|(.., claim)| claim.name == name) {
            return Ok(*found);
        }
        let kept = present.iter().filter(|(.., claim)| claim.state == State::Kept);
        match Vec::from_iter(kept.map(|(.., claim)| format!("\n  {} (test {})", claim.name, claim.test))).concat() {
            list if list.is_empty() => bail!(
                "no test on this machine has a sandbox {name}, and none is kept\n  \
                 to keep a failed test's sandboxes, run it with SANDBOX_E2E_KEEP=failed"
            ),
            list => bail!("no test on this machine has a sandbox {name}; these are kept:{list}"),
        }
    }

    fn namespaces(&self) -> Vec<&str> {
        if let Reach::Lane(record) = &self.reach { Vec::from_iter(record.namespaces()) } else { Vec::new() }
    }
}

/// `config` without the context of a lane that this shell was set up for, which would clash with another lane's.
fn outside_any_lane(config: &Config) -> Result<Config> {
    let mut environment: Environment = config.environment.clone();
    [crate::CONTEXT, crate::ACTIVE_CONTEXT].into_iter().for_each(|name| environment.unset(name));
    Config::read(environment)
}

/// Sites on one cluster read the same ledgers. Each goes to the lane whose namespace it has used, or else to the first.
fn share_out(sites: &mut [Site]) {
    let mut placed = HashSet::new();
    for (index, site) in sites.iter().enumerate() {
        let namespaces = site.namespaces();
        let own = site.ledgers.iter().filter(|ledger| namespaces.iter().any(|namespace| ledger.has_used(namespace)));
        placed.extend(own.map(|ledger| (index, ledger.path.clone())));
    }
    let have_a_lane = HashSet::<_>::from_iter(placed.iter().map(|(_, path)| path.clone()));
    let mut seen = HashSet::new();
    for (index, site) in sites.iter_mut().enumerate() {
        site.ledgers.retain(|LedgerContents { path, .. }| {
            (placed.contains(&(index, path.clone())) || !have_a_lane.contains(path)) && seen.insert(path.clone())
        });
    }
}
