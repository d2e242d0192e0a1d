//! The programs that a world runs: subjects, `sandbox-e2e`, the CLI and kubectl.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use serde_json::Value;

use super::{Job, World, variable};

/// With another `CARGO_INCREMENTAL`, a job that runs cargo would build the whole workspace again.
const INHERITED: [&str; 7] =
    ["SANDBOX_SIM_UNCONFINED", "HOME", "TMPDIR", "CARGO_HOME", "CARGO_INCREMENTAL", "RUSTUP_HOME", "RUSTUP_TOOLCHAIN"];
/// What `scripts/build-subjects` has noted for nextest.
const BINARIES: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/subjects/binaries.json");
const WORKSPACE: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/subjects/cargo.json");

/// `SUBJECTS_BIN` and `SANDBOX_E2E_BIN` name other builds, to show that a test fails on an earlier commit.
pub static SUBJECTS: LazyLock<PathBuf> = LazyLock::new(|| {
    let built = || {
        let notes = std::fs::read(BINARIES).expect("the subjects are not built: run scripts/build-subjects");
        let notes: Value = serde_json::from_slice(&notes).unwrap();
        notes["rust-binaries"]["sandbox-e2e::subjects"]["binary-path"].as_str().unwrap().to_owned()
    };
    variable("SUBJECTS_BIN").unwrap_or_else(built).into()
});

impl World {
    pub fn command(&self, program: impl AsRef<OsStr>) -> Job {
        let mut command = Command::new(program);
        command.current_dir(&self.folder);
        self.job(command)
    }

    fn job(&self, mut command: Command) -> Job {
        command
            .env_clear()
            .envs(INHERITED.into_iter().filter_map(|name| Some((name, variable(name)?))))
            .envs(self.variables.clone());
        Job { command, folder: tempfile::tempdir_in(&self.folder).unwrap().keep() }
    }

    /// One test of `subjects`, under libtest.
    pub fn subject(&self, name: &str) -> Job {
        self.subjects(name).args(["--exact"])
    }

    pub fn subjects(&self, filter: &str) -> Job {
        self.command(&*SUBJECTS).args([filter, "--nocapture"])
    }

    /// One test of `subjects`, under nextest with this profile.
    pub fn nextest(&self, name: &str, profile: &str) -> Job {
        self.nextest_with(name, profile, &[]).args(["--exact"])
    }

    /// The tests of `subjects` that match `filter`, with further `flags` for nextest.
    pub fn nextest_with(&self, filter: &str, profile: &str, flags: &[&str]) -> Job {
        let config = self.write(
            "nextest.toml",
            format!("[profile.default]\nleak-timeout = {{ period = '2s', result = 'fail' }}\n{profile}"),
        );
        let arguments =
            ["nextest", "run", "--binaries-metadata", BINARIES, "--cargo-metadata", WORKSPACE, "--config-file"];
        self.command(env!("CARGO")).args(arguments).args([config]).args(flags).args(["--", filter])
    }

    pub fn e2e<const N: usize>(&self, args: [&str; N]) -> Job {
        self.command(variable("SANDBOX_E2E_BIN").unwrap_or(env!("CARGO_BIN_EXE_sandbox-e2e").into()))
            .args(args)
            .with_evidence()
    }

    /// `sandbox-e2e run` on this world's gateway, with a short Lease.
    pub fn attach(&self, subject: &str) -> Job {
        self.e2e(["run", "--lane", "attach"]).running(&self.subject(subject)).env("SANDBOX_E2E_LEASE_DURATION", "6s")
    }

    pub fn openshell<const N: usize>(&self, args: [&str; N]) -> Job {
        self.command(self.get("OPENSHELL_BIN")).args(args)
    }

    pub fn kubectl<const N: usize>(&self, args: [&str; N]) -> String {
        self.command("kubectl").args(["--namespace", &self.namespace]).args(args).run().passes().stdout
    }
}
