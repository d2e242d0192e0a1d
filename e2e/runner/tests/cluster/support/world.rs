//! One test's namespace, gateway and ledgers.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use sandbox_harness::tooling::{Cluster, Environment, Kind, Object, Select, Settings, Site};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Job, NOTHING, Running, eventually_equals, variable};

/// What a child needs to reach a lane.
const LANE: [&str; 8] = [
    "PATH",
    "KUBECONFIG",
    "OPENSHELL_BIN",
    "OPENSHELL_GATEWAY_ENDPOINT",
    "OPENSHELL_E2E_KUBE_CONTEXT",
    "OPENSHELL_E2E_SANDBOX_NAMESPACE",
    "SANDBOX_SIM_TOKEN",
    "SANDBOX_E2E_AUDIT_LOG",
];

/// Cargo's variables for a running test would make a nested cargo build everything again.
const INHERITED: [&str; 8] = [
    "HOME",
    "TMPDIR",
    "CARGO_HOME",
    "CARGO_TARGET_DIR",
    "CARGO_INCREMENTAL",
    "RUSTUP_HOME",
    "RUSTUP_TOOLCHAIN",
    "RUSTFLAGS",
];

static SUBJECTS: LazyLock<PathBuf> = LazyLock::new(|| {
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

pub struct World {
    pub namespace: String,
    pub cluster: Cluster,
    variables: Vec<(&'static str, String)>,
    /// The run of a lane that is this world's alone.
    lane: Option<Running>,
    folder: TempDir,
}

impl World {
    /// A new namespace on the lane that the tests run in. A real gateway has only the one.
    pub fn new() -> Self {
        assert!(variable("SANDBOX_E2E_RUN").is_some(), "these tests need a lane: run `scripts/mise run test`");
        Self::on(LANE.into_iter().filter_map(|name| Some((name, variable(name)?))).collect(), None)
    }

    /// A world with a control plane of its own, for a test that changes the whole cluster.
    pub fn apart(&self) -> Self {
        let script = r#"env > "$SUBJECT_DIR/env" && mv "$SUBJECT_DIR/env" "$SUBJECT_DIR/up" && sleep 600"#;
        let mut lane = self.e2e(["run", "--", "sh", "-c", script]).spawn();
        let exported = lane.reaches("up");
        let value =
            |name: &str| exported.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix('=')?.to_owned()));
        Self::on(LANE.map(|name| (name, value(name).unwrap())).into(), Some(lane))
    }

    fn on(mut variables: Vec<(&'static str, String)>, lane: Option<Running>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        variables.push(("SANDBOX_E2E_STATE_DIR", folder.path().join("ledgers").display().to_string()));
        let is_simulated = variables.iter().any(|(name, _)| *name == "SANDBOX_SIM_TOKEN");
        if is_simulated {
            let namespace = format!("world-{}", String::from_iter((0..8).map(|_| fastrand::lowercase())));
            variables.extend(
                ["OPENSHELL_E2E_SANDBOX_NAMESPACE", "SANDBOX_SIM_NAMESPACE"].map(|name| (name, namespace.clone())),
            );
        }
        let site = site(&variables);
        let (namespace, cluster) = (site.settings.namespace, site.cluster.unwrap());
        if is_simulated {
            cluster.create(Kind::NAMESPACE, json!({ "metadata": { "name": namespace } })).unwrap();
        }
        Self { namespace, cluster, variables, lane, folder }
    }

    /// Sets a variable for everything that this world runs from now on.
    pub fn set(&mut self, name: &'static str, value: impl AsRef<OsStr>) {
        self.variables.push((name, value.as_ref().to_str().unwrap().into()));
    }

    pub fn get(&self, name: &str) -> String {
        self.variables.iter().rfind(|(key, _)| *key == name).unwrap().1.clone()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl ToString) -> PathBuf {
        fs::write(self.path(name), contents.to_string()).unwrap();
        self.path(name)
    }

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
        LazyLock::force(&SUBJECTS);
        let config = self.write(
            "nextest.toml",
            format!("[profile.default]\nleak-timeout = {{ period = '2s', result = 'fail' }}\n{profile}"),
        );
        let arguments = [
            "nextest",
            "run",
            "--workspace",
            "--test",
            "subjects",
            "--config-file",
            config.to_str().unwrap(),
            "--",
            "--exact",
            name,
        ];
        self.job(cargo()).args(arguments)
    }

    pub fn e2e<const N: usize>(&self, args: [&str; N]) -> Job {
        self.command(env!("CARGO_BIN_EXE_sandbox-e2e")).args(args).with_evidence()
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

    /// Creates a sandbox behind the harness's back, and returns its resource.
    pub fn by_hand(&self, name: &str) -> Object {
        self.openshell(["sandbox", "create", "--detach", "--name", name]).run().passes();
        self.resource(name)
    }

    pub fn list(&self, kind: Kind) -> Vec<Object> {
        self.cluster.list(kind, &Select::within(&self.namespace)).unwrap()
    }

    pub fn resources(&self) -> Vec<Object> {
        self.list(self.cluster.sandbox_kind().unwrap())
    }

    #[track_caller]
    pub fn resource(&self, name: &str) -> Object {
        self.resources()
            .into_iter()
            .find(|found| found.sandbox_name() == name)
            .unwrap_or_else(|| panic!("{name} is gone"))
    }

    pub fn patch(&self, object: &Object, metadata: Value) {
        self.cluster
            .patch(object.kind, object.namespace.as_deref(), &object.name, json!({ "metadata": metadata }))
            .unwrap();
    }

    /// The names of the gateway's records, sorted.
    pub fn records(&self) -> Vec<String> {
        let mut names: Vec<_> =
            self.openshell(["sandbox", "list", "--names"]).run().passes().stdout.lines().map(String::from).collect();
        names.sort();
        names
    }

    /// Every record, resource and dependent.
    pub fn remains(&self) -> Vec<String> {
        let dependents =
            [Kind::POD, Kind::CLAIM, Kind::SERVICE, Kind::SECRET].into_iter().flat_map(|kind| self.list(kind));
        self.records()
            .into_iter()
            .chain(self.resources().into_iter().chain(dependents).map(|found| found.to_string()))
            .collect()
    }

    /// Waits until no test process or watchdog of this world is alive.
    pub fn await_watchdogs(&self) {
        let folder = site(&self.variables).folder;
        super::until("the watchdogs", || folder.books(None).unwrap().iter().all(|book| !book.locked).then_some(()));
    }

    pub fn open_claims(&self) -> Vec<String> {
        let claims = site(&self.variables).folder.books(None).unwrap().into_iter().flat_map(|book| book.claims);
        claims.filter(|claim| claim.is_open()).map(|claim| claim.name).collect()
    }

    /// Once the watchdogs are done, no sandbox is left, and its dependents follow.
    #[track_caller]
    pub fn assert_ends_empty(&self) {
        self.await_watchdogs();
        assert_eq!(self.records(), NOTHING);
        eventually_equals(|| self.remains(), NOTHING);
    }

    /// The lane's kubeconfig, changed by `edit`.
    pub fn kubeconfig(&self, edit: impl FnOnce(&mut Value)) -> PathBuf {
        let mut config = serde_json::from_slice(&fs::read(self.get("KUBECONFIG")).unwrap()).unwrap();
        edit(&mut config);
        self.write(&format!("kubeconfig-{}", fastrand::u32(..)), config)
    }

    /// A kubeconfig for a service account that has only the rights that the test gives it.
    pub fn account(&self, name: &str) -> PathBuf {
        self.kubectl(["create", "serviceaccount", name]);
        let token = self.kubectl(["create", "token", name]);
        self.kubeconfig(|config| config["users"][0]["user"]["token"] = token.trim().into())
    }

    /// Puts recording stand-ins for `programs` first on `PATH`.
    pub fn stand_in_for(&mut self, programs: &[&str]) {
        let (folder, path) = (self.path("stand-ins"), self.get("PATH"));
        fs::create_dir(&folder).unwrap();
        for program in programs {
            std::os::unix::fs::symlink(fixture("stand-ins/program"), folder.join(program)).unwrap();
        }
        self.set("PATH", format!("{}:{path}", folder.display()));
        self.set("STAND_IN_PATH", path);
        self.set("OPENSHELL_BIN", "openshell");
        self.set("STAND_INS", folder);
    }

    pub fn calls(&self) -> Vec<String> {
        fs::read_to_string(self.path("stand-ins/calls")).unwrap_or_default().lines().map(String::from).collect()
    }
}

pub(super) fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests").join(name)
}

fn site(variables: &[(&'static str, String)]) -> Site {
    let mut environment = Environment::default();
    environment.unset("OPENSHELL_E2E_KUBE_CONTEXT_ACTIVE");
    variables.iter().for_each(|(name, value)| environment.set(name, value));
    Site::new(Settings::read(environment).unwrap()).unwrap()
}

impl Drop for World {
    /// What a test leaves on purpose would slow the lane down for the others.
    fn drop(&mut self) {
        if self.lane.take().is_none() && self.namespace.starts_with("world-") {
            for resource in self.cluster.sandboxes(&Select::within(&self.namespace)).unwrap_or_default() {
                let _ = self.cluster.delete(&resource);
            }
        }
    }
}
