//! `sandbox-e2e report`.

use std::path::PathBuf;

use anyhow::Result;

use crate::sys::{status, ui};

#[derive(clap::Args)]
pub struct Arguments {
    /// The run's folder
    run_dir: PathBuf,
}

pub fn main(Arguments { run_dir }: Arguments) -> Result<u8> {
    ui::result(crate::report::write(&run_dir)?.display());
    Ok(status::CLEAN)
}
