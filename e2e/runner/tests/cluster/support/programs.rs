//! The programs that a world runs: subjects, `sandbox-e2e`, the CLI and kubectl.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use serde_json::Value;

use super::{Job, World, variable};

/// Cargo's variables for a running test would make a nested cargo build everything again.
const INHERITED: [&str; 9] = [
    "SANDBOX_SIM_UNCONFINED",
    "HOME",
    "TMPDIR",
    "CARGO_HOME",
    "CARGO_TARGET_DIR",
    "CARGO_INCREMENTAL",
    "RUSTUP_HOME",
    "RUSTUP_TOOLCHAIN",
    "RUSTFLAGS",
];

/// `SUBJECTS_BIN` and `SANDBOX_E2E_BIN` name other builds, to show that a test fails on an earlier commit.
pub static SUBJECTS: LazyLock<PathBuf> = LazyLock::new(|| {
    if let Some(built) = variable("SUBJECTS_BIN") {
        return built.into();
    }
    let mut cargo = cargo();
    cargo.env_clear().envs(INHERITED.into_iter().chain(["PATH"]).filter_map(|name| Some((name, variable(name)?))));
    let built = cargo
        .args(["test", "--workspace", "--test", "subjects", "--no-run", "--message-format=json"])
        .output()
        .unwrap();
    let messages =
        built.stdout.split(|byte| *byte == b'\n').filter_map(|line| serde_json::from_slice::<Value>(line).ok());
    let mut programs = messages.filter(|message| message["target"]["name"] == "subjects");
    programs
        .find_map(|message| Some(message["executable"].as_str()?.into()))
        .unwrap_or_else(|| panic!("{}", String::from_utf8_lossy(&built.stderr)))
});

fn cargo() -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."));
    cargo
}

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
        LazyLock::force(&SUBJECTS);
        let config = self.write(
            "nextest.toml",
            format!("[profile.default]\nleak-timeout = {{ period = '2s', result = 'fail' }}\n{profile}"),
        );
        let arguments =
            ["nextest", "run", "--workspace", "--test", "subjects", "--config-file", config.to_str().unwrap()];
        self.job(cargo()).args(arguments).args(flags).args(["--", filter])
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
