//! `doctor --live`: takes one sandbox through its life, and checks what the harness assumes of OpenShell.
//!
//! The transcript tests run these checks too, so they hold on the simulator and on a real 0.0.111 alike.

mod chart;
mod errors;
pub mod issue;
mod life;
mod notebook;
mod objects;
mod sessions;

use anyhow::{Context, Result};
use sandbox_e2e_host::status;
use sandbox_e2e_lane::Config;
use sandbox_harness::Fixture;
use sandbox_harness_core::clients::environment::Environment;

use self::notebook::{Notebook, Subject};

/// Makes the checks inside a run, and leaves their results in that run's folder.
pub fn examine(environment: Environment) -> Result<u8> {
    let folder = environment.path("SANDBOX_E2E_ARTIFACTS").context("this is part of `sandbox-e2e doctor --live`")?;
    let mut notebook = Notebook::create(&folder)?;
    chart::check(&mut notebook, &Config::read(environment)?);
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(examine_gateway(&mut notebook))?;
    let status = if notebook.has_differences() { status::FINDING } else { status::CLEAN };
    notebook.close().map(|()| status)
}

async fn examine_gateway(notebook: &mut Notebook) -> Result<()> {
    let fixture = Fixture::builder().name("doctor::live").strict(true).keep_failed(false).start().await?;
    errors::check(notebook, &fixture).await;
    life::check(notebook, &fixture).await;
    let audit = fixture.finish().await.map_err(Into::into);
    notebook.note(Subject::Objects, "nothing that a sandbox owned outlives it", audit);
    Ok(())
}
