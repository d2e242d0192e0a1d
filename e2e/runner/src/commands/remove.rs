//! `sandbox-e2e remove`.

use anyhow::{Result, ensure};
use sandbox_e2e_host::{status, ui};
use sandbox_e2e_lane::Config;
use sandbox_e2e_lane::sites::{Reach, Site};
use sandbox_harness_core::cleanup::kept;
use sandbox_harness_core::clients::environment::Environment;
use sandbox_harness_core::model::claim::State;

#[derive(clap::Args)]
pub struct Arguments {
    /// A kept sandbox, as `sandbox-e2e status` lists them
    name: String,
}

pub fn main(Arguments { name }: Arguments) -> Result<u8> {
    let sites = Site::all(&Config::read(Environment::default())?)?;
    let (site, ledger, claim) = Site::find(&sites, &name)?;
    ensure!(claim.state == State::Kept, "sandbox {name} is not kept: it goes with test {}, or by a sweep", claim.test);
    ensure!(
        !matches!(site.reach, Reach::OtherCluster),
        "sandbox {name} is on a cluster that no lane is up for, where its removal could not be confirmed\n  \
         set OPENSHELL_E2E_KUBE_CONTEXT as it was set for test {}",
        claim.test
    );
    let mut status = status::CLEAN;
    for claim in kept::remove(&site.backends, ledger, claim)? {
        match &claim.state {
            State::Gone { .. } => ui::result(format_args!("removed {claim}")),
            State::Kept => ui::result(format_args!("{claim} stays, because another test's kept sandbox needs it")),
            State::Stuck { why } => ui::say(format_args!("{} {why}", ui::bad("leak:"))),
            State::Open => {
                ui::say(format_args!("{} {}", ui::bad("leak:"), claim.failure("it could not be identified")))
            }
        }
        if claim.is_open() {
            status = status::FINDING;
        }
    }
    Ok(status)
}
