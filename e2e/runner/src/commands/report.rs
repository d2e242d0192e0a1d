//! `sandbox-e2e report`.

use std::path::PathBuf;

use anyhow::Result;

use sandbox_e2e_host::{status, ui};

#[derive(clap::Args)]
pub struct Arguments {
    /// The run's folder. Several give one page in the current folder, which compares each test's attempts by lane
    #[arg(required = true, value_name = "RUN_DIR")]
    run_dirs: Vec<PathBuf>,
}

pub fn main(Arguments { run_dirs }: Arguments) -> Result<u8> {
    let (page, paragraphs) = sandbox_e2e_report::write(&run_dirs)?;
    paragraphs.iter().for_each(ui::say);
    ui::result(page.display());
    Ok(status::CLEAN)
}
