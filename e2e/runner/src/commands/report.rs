//! `sandbox-e2e report`.

use std::path::PathBuf;

use anyhow::Result;

use sandbox_e2e_host::{status, ui};
use sandbox_e2e_report::merge::{self, Merged};

#[derive(clap::Args)]
pub struct Arguments {
    /// Merge the runs into one report.html, junit.xml and summary.json in this folder, and exit with 0 only if all passed
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// A run's folder. Without --out, one folder gets its own report again, and several are compared on one page in the
    /// current folder
    #[arg(required = true, value_name = "RUN_DIR")]
    run_dirs: Vec<PathBuf>,
}

pub fn main(Arguments { out, run_dirs }: Arguments) -> Result<u8> {
    let Merged { page, paragraphs, status } = match (&run_dirs[..], out) {
        ([only], None) => {
            let (page, paragraphs) = sandbox_e2e_report::write(only)?;
            Merged { page, paragraphs, status: status::CLEAN }
        }
        (all, out) => merge::write(all, out.as_deref())?,
    };
    paragraphs.iter().for_each(ui::say);
    ui::result(page.display());
    Ok(status)
}
