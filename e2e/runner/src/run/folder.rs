//! Choosing the folder for a run's evidence.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use sandbox_harness_core::clients::environment::Environment;
use sandbox_harness_core::clients::settings::DEFAULT_RUNS_DIR;
use sandbox_harness_core::model::names::RunId;

use sandbox_e2e_report::summary::{self, Summary};

/// No shorter than `SANDBOX_E2E_KEEP_FOR` can be, so that a kept sandbox never outlasts its evidence.
const KEEP_FOR: Duration = Duration::from_secs(30 * 24 * 60 * 60);

/// Creates the run's folder: `SANDBOX_E2E_ARTIFACTS`, or a folder inside it if another run has taken it.
pub fn claim(environment: &Environment, run: &RunId) -> Result<PathBuf> {
    let named = environment.path("SANDBOX_E2E_ARTIFACTS");
    let parent = named.clone().map_or_else(|| std::path::absolute(DEFAULT_RUNS_DIR), Ok)?;
    let create = |folder: &Path| {
        fs::create_dir_all(folder).with_context(|| format!("SANDBOX_E2E_ARTIFACTS: cannot create {}", folder.display()))
    };
    create(&parent)?;
    if named.is_none() {
        prune(&parent);
    // Of two runs that start together, only one can create the file.
    } else if !parent.join("tests").exists() && File::create_new(parent.join(summary::FILE)).is_ok() {
        return Ok(parent);
    }
    let folder = parent.join(run.to_string());
    create(&folder).map(|()| folder)
}

/// Deletes old runs' folders. One that somebody has renamed, or written a report in since, stays.
fn prune(parent: &Path) {
    let age = |path: PathBuf| fs::metadata(path).ok()?.modified().ok()?.elapsed().ok();
    for folder in fs::read_dir(parent).into_iter().flatten().flatten().map(|entry| entry.path()) {
        let is_old = age(folder.join(summary::FILE)) > Some(KEEP_FOR)
            && age(folder.join("report.html")).is_none_or(|age| age > KEEP_FOR);
        if is_old
            && Summary::load(&folder).is_ok_and(|summary| !summary.run.is_empty() && folder.ends_with(summary.run))
        {
            let _ = fs::remove_dir_all(folder);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use sandbox_harness_core::util::threads::parallel;

    use super::*;

    #[test]
    fn of_runs_that_start_together_one_gets_the_named_folder() {
        let (named, mut environment) = (tempfile::tempdir().unwrap(), Environment::default());
        environment.set("SANDBOX_E2E_ARTIFACTS", named.path());
        let folders = parallel(0..16, |_| claim(&environment, &RunId::random()).unwrap());
        assert_eq!(folders.iter().filter(|folder| *folder == named.path()).count(), 1);
    }

    #[test]
    fn only_old_folders_that_bear_their_runs_name_are_pruned() {
        let parent = tempfile::tempdir().unwrap();
        let runs = [("aaaaaa", "aaaaaa", 31), ("bbbbbb", "bbbbbb", 29), ("the-flake", "cccccc", 31)];
        for (name, run, days) in runs {
            let folder = parent.path().join(name);
            fs::create_dir(&folder).unwrap();
            Summary { run: run.into(), ..Summary::new() }.save(&folder).unwrap();
            File::open(folder.join(summary::FILE))
                .unwrap()
                .set_modified(SystemTime::now() - KEEP_FOR / 30 * days)
                .unwrap();
        }
        prune(parent.path());
        assert_eq!(runs.map(|(name, ..)| parent.path().join(name).exists()), [false, true, true]);
    }
}
