//! Ways in which a leak could pass, or the wrong thing be deleted, by kind.

mod forged_records;
mod green_leaks;
mod leftovers;
mod others_things;
mod reused_names;
mod secrets;
mod undos;
mod unseen;
mod wrong_place;

use crate::support::{Job, Running, World, unique};

/// Starts `job`, and returns it with what it announced at its pause.
fn paused(job: Job) -> (Running, String) {
    let mut running = job.spawn();
    let announced = running.reaches("ready");
    (running, announced)
}

/// `job` as if on another machine, whose ledgers nobody else can read.
fn on_another_machine(world: &World, job: Job) -> Job {
    job.env("SANDBOX_E2E_STATE_DIR", world.path(&format!("machine-{}", unique())))
}
