//! One lane as a process works on it: its environment, its servers, its private folder and its record.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use sandbox_harness_core::clients::cli::Cli;
use sandbox_harness_core::clients::environment::Environment;
use sandbox_harness_core::clients::kubernetes::{Cluster, Select};
use sandbox_harness_core::clients::settings::Settings;
use sandbox_harness_core::model::names::RunId;
use sandbox_harness_core::model::object::{Kind, Object};
use sandbox_harness_core::policy::lane::LaneOwnership;
use sandbox_harness_core::util::threads::lock;

use crate::config_folder;
use crate::forward::Forward;
use crate::state::in_cluster::{self, Renewal};
use crate::state::{LaneFolder, LaneRecord, is_private};
use crate::{ACTIVE_CONTEXT, CONTEXT, ClusterSource, Plan, ROLE_BINDING, TeardownStep};
use sandbox_e2e_host::background::Background;
use sandbox_e2e_host::tool::{self, Server, Tool};
use sandbox_e2e_host::ui;

const HELPER_START: Duration = Duration::from_secs(60);

/// Dropping it without [`close`](Self::close), as a panic does, leaves teardown to the helper process.
pub struct LaneHandle {
    /// The run that set the lane up.
    pub run: RunId,
    /// What the command will run in.
    pub environment: Environment,
    pub servers: Vec<Server>,
    pub(crate) forward: Option<Forward>,
    pub(crate) renewal: Option<Renewal>,
    /// Shared with the signal handler, which prints the remaining steps.
    pub(crate) record: Arc<Mutex<LaneRecord>>,
    /// `None` for a lane of another machine.
    pub(crate) folder: Option<LaneFolder>,
    /// `sandbox-e2e undo`, which takes the lane down if this process dies.
    pub(crate) helper: Option<Background>,
    /// What teardown has left on purpose, and why.
    pub(crate) warnings: Mutex<Vec<String>>,
    scratch: PathBuf,
}

impl LaneHandle {
    /// Begins a new lane, which this process owns.
    pub fn create(plan: &Plan, run: RunId, environment: Environment) -> Result<Self> {
        let namespace = Settings::read(environment.clone())?.namespace;
        let folder = LaneFolder::create(&environment, &run)?;
        let mut record = LaneRecord::new(run, plan.clone(), namespace, &environment);
        record.local.users_config = config_folder::of_the_user();
        let mut lane = Self::with_record(record, Some(folder), environment)?;
        lane.take_ownership()?;
        Ok(lane)
    }

    /// Continues a lane that another process set up.
    pub(crate) fn resume(record: LaneRecord, folder: Option<LaneFolder>, mut environment: Environment) -> Result<Self> {
        record.apply_variables(&mut environment)?;
        Self::with_record(record, folder, environment)
    }

    /// Like [`resume`](Self::resume), but with the tools and kubeconfig files of both processes: those
    /// that set-up used may have gone with a CI job, and those of this process may be missing.
    pub fn for_teardown(record: LaneRecord, folder: Option<LaneFolder>, environment: Environment) -> Result<Self> {
        let (own_kubeconfigs, search_path) = (environment.kubeconfigs(), record.local.search_path.clone());
        let mut lane = Self::resume(record, folder, environment)?;
        let environment = &mut lane.environment;
        environment.set("KUBECONFIG", std::env::join_paths([environment.kubeconfigs(), own_kubeconfigs].concat())?);
        environment.set("PATH", std::env::join_paths([environment.paths("PATH"), search_path].concat())?);
        Ok(lane)
    }

    fn with_record(mut record: LaneRecord, folder: Option<LaneFolder>, environment: Environment) -> Result<Self> {
        if !is_private(&record.local.scratch) {
            let private = Permissions::from_mode(0o700);
            let scratch = tempfile::Builder::new().prefix("sandbox-e2e.").permissions(private).tempdir();
            record.local.scratch = scratch.context("could not create a scratch folder")?.keep();
            fs::create_dir(record.local.users())?;
            folder.iter().try_for_each(|folder| folder.save(&record))?;
        }
        Ok(Self {
            run: record.run.clone(),
            environment,
            servers: Vec::new(),
            forward: None,
            renewal: None,
            scratch: record.local.scratch.clone(),
            record: Arc::new(Mutex::new(record)),
            folder,
            helper: None,
            warnings: Mutex::default(),
        })
    }

    /// Keeps the lane alive for as long as this process is, and no longer.
    pub(crate) fn take_ownership(&mut self) -> Result<()> {
        let folder = self.own_folder()?;
        folder.become_owner()?;
        tool::give_children(folder.children_lock()?);
        self.start_helper()
    }

    /// Takes over renewing the Lease of a lane that another process set up.
    pub fn resume_renewal(&mut self) -> Result<()> {
        let record = self.record();
        if let Some(id) = in_cluster::lease_id(&record) {
            self.renewal = in_cluster::resume(self.cluster()?, &record.namespace, id)?;
        }
        Ok(())
    }

    pub(crate) fn start_helper(&mut self) -> Result<()> {
        self.helper = Some(Background::start("undo", &self.own_folder()?.path, Stdio::null(), HELPER_START)?);
        Ok(())
    }

    pub(crate) fn own_folder(&self) -> Result<&LaneFolder> {
        self.folder.as_ref().context("the lane belongs to another machine")
    }

    pub fn record(&self) -> LaneRecord {
        lock(&self.record).clone()
    }

    /// Changes the record, and stores it on this machine and in the cluster.
    pub(crate) fn update(&self, change: impl FnOnce(&mut LaneRecord)) -> Result<()> {
        change(&mut lock(&self.record));
        let record = self.record();
        self.folder.iter().try_for_each(|folder| folder.save(&record))?;
        if self.renewal.is_some() {
            in_cluster::save(&self.cluster()?, &record)?;
        }
        Ok(())
    }

    /// Stores the step that undoes a change. Call it before making that change.
    ///
    /// Nothing inside a cluster that goes with the lane needs undoing.
    pub(crate) fn will_undo(&self, step: TeardownStep) -> Result<()> {
        if self.is_disposable() && !matches!(step, TeardownStep::Cluster { .. }) {
            return Ok(());
        }
        self.update(|record| {
            record.store_variables(&self.environment);
            record.undo.push(step);
        })
    }

    /// What gives permits for this lane's objects. A record from the cluster is believed only as far as they bear it out.
    pub fn ownership(&self) -> Result<LaneOwnership> {
        let record = self.record();
        if self.folder.is_some() {
            return Ok(LaneOwnership::private(&self.run, &record.namespace));
        }
        let (cluster, mut bindings) = (self.cluster()?, Vec::new());
        for step in &record.undo {
            if let TeardownStep::Release(release) = step {
                bindings.extend(cluster.list_whole(ROLE_BINDING, &Select::within(&release.layout.sandbox_namespace))?);
            }
        }
        let home = cluster.get(&format!("/api/v1/namespaces/{}", record.namespace)).unwrap_or_default();
        let home = Object { name: record.namespace, ..Object::of(Kind::NAMESPACE, &home) };
        Ok(LaneOwnership::from_cluster(&self.run, &home, &bindings))
    }

    /// Adds to the warnings with which teardown ends.
    pub(crate) fn warn(&self, warning: String) {
        let mut warnings = lock(&self.warnings);
        if !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }

    /// Whether the cluster goes with the lane.
    pub fn is_disposable(&self) -> bool {
        !matches!(lock(&self.record).plan.cluster, ClusterSource::Context(_))
    }

    /// Stops the lane's processes and removes its files. The record stays if any undo step does.
    pub fn close(mut self) {
        (self.forward, self.renewal) = (None, None);
        self.servers.clear();
        let record = self.record();
        config_folder::give_back(&record.local).unwrap_or_else(|error| ui::warn(ui::describe(&error)));
        let _ = fs::remove_dir_all(&self.scratch);
        if let Some(folder) = &self.folder {
            let (dotenv, link) = folder.dotenv_and_link(&record);
            if fs::read_link(&link).is_ok_and(|target| target == dotenv) {
                let _ = fs::remove_file(link);
            }
            if record.undo.is_empty() {
                folder.remove();
            }
        }
        self.helper.into_iter().for_each(Background::kill);
    }

    /// A path in the lane's private folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.scratch.join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> Result<PathBuf> {
        let path = self.path(name);
        let written = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(&path, contents));
        written.with_context(|| format!("could not write {}", path.display()))?;
        Ok(path)
    }

    pub fn tool(&self, program: impl AsRef<OsStr>) -> Tool {
        Tool::new(&self.environment, program)
    }

    /// kubectl, aimed at the lane's context.
    pub fn kubectl(&self) -> Tool {
        let context = self.environment.text(ACTIVE_CONTEXT).or(self.environment.text(CONTEXT));
        Tool::new(&self.cluster_environment(), "kubectl").args(["--context".into(), context.unwrap_or_default()])
    }

    /// Starts a server in the private folder.
    pub fn serve(&mut self, name: &str, tool: Tool) -> Result<()> {
        let is_local = lock(&self.record).plan.cluster == ClusterSource::ControlPlane;
        let tool = if is_local { tool.without_variables(misleads_a_local_server) } else { tool };
        let server = tool.in_folder(&self.scratch).serve(self.path(&format!("{name}.log")))?;
        self.servers.push(server);
        Ok(())
    }

    pub fn check_servers(&mut self) -> Result<()> {
        self.servers.iter_mut().try_for_each(Server::check)
    }

    pub fn use_context(&mut self, kubeconfig: impl AsRef<OsStr>, context: &str) {
        self.environment.set("KUBECONFIG", kubeconfig);
        self.environment.set(CONTEXT, context);
        self.environment.set(ACTIVE_CONTEXT, context);
    }

    /// Gives the CLI a configuration of its own, and hides any gateway or workspace of the user's.
    pub fn isolate_cli(&mut self) -> Result<()> {
        let local = self.record().local;
        self.environment.set("XDG_CONFIG_HOME", config_folder::of_the_lane(&local));
        self.environment.set("OPENSHELL_E2E_DRIVER", "kubernetes");
        for name in
            ["OPENSHELL_GATEWAY", "OPENSHELL_GATEWAY_ENDPOINT", "OPENSHELL_GATEWAY_INSECURE", "OPENSHELL_WORKSPACE"]
        {
            self.environment.unset(name);
        }
        config_folder::refresh(&local)
    }

    /// The environment for Helm, kubectl and credential plugins. They must work after the lane's folder has gone.
    pub(crate) fn cluster_environment(&self) -> Environment {
        let mut environment = self.environment.clone();
        match Environment::default().text("XDG_CONFIG_HOME") {
            Some(folder) => environment.set("XDG_CONFIG_HOME", folder),
            None => environment.unset("XDG_CONFIG_HOME"),
        }
        environment
    }

    pub fn settings(&self) -> Result<Settings> {
        Ok(Settings::read(self.environment.clone())?)
    }

    pub fn cluster(&self) -> Result<Cluster> {
        Cluster::new(&Settings::read(self.cluster_environment())?)?.context("the lane has no cluster")
    }

    pub fn cli(&self) -> Result<Cli> {
        Ok(Cli::new(&self.settings()?)?)
    }
}

/// etcd and Kubernetes take settings from such variables, which a user may have for servers of their own. And no
/// proxy can reach this machine's loopback.
fn misleads_a_local_server(variable: &str) -> bool {
    let name = variable.to_uppercase();
    ["ETCD_", "KUBE_", "KUBERNETES_"].iter().any(|start| name.starts_with(start)) || name.ends_with("_PROXY")
}
