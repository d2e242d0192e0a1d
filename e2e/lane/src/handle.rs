//! One lane as a process works on it: its environment, its servers, its private folder and its record.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};

use anyhow::{Context, Result};
use sandbox_e2e_host::tool::{Server, Tool};
use sandbox_e2e_host::ui;
use sandbox_harness_core::clients::cli::Cli;
use sandbox_harness_core::clients::environment::Environment;
use sandbox_harness_core::clients::gateway::{Gateway, PinnedGateway};
use sandbox_harness_core::clients::kubernetes::{Cluster, Select};
use sandbox_harness_core::clients::settings::Settings;
use sandbox_harness_core::clients::state_folder;
use sandbox_harness_core::model::names::RunId;
use sandbox_harness_core::model::object::{Kind, Object};
use sandbox_harness_core::policy::lane::LaneOwnership;
use sandbox_harness_core::util::threads::lock;

use crate::control::GatewayControl;
use crate::forward::Forward;
use crate::helm::Helm;
use crate::presence::Presence;
use crate::relay::{Exposed, Relay};
use crate::renewal::Renewal;
use crate::state::{LaneFolder, LaneRecord, in_cluster, is_private};
use crate::{ACTIVE_CONTEXT, CONTEXT, CONTROL_FOLDER, ClusterSource, Config, TeardownStep, config_folder};

/// Dropping it stops the lane's servers, and undoes nothing.
pub struct LaneHandle {
    /// The run that set the lane up.
    pub run: RunId,
    /// The settings, as the lane has changed them.
    pub config: Config,
    /// What the command will run in.
    pub environment: Environment,
    pub servers: Vec<Server>,
    /// Set once the lane has started a gateway.
    pub control: Option<Arc<GatewayControl>>,
    pub forward: Option<Forward>,
    pub renewal: Option<Renewal>,
    pub relay: Option<Arc<Relay>>,
    /// The ports that the lane itself has exposed through that.
    pub exposed: Vec<Exposed>,
    /// Who has a connection to the lane.
    pub presence: Presence,
    pub record: Mutex<LaneRecord>,
    /// `None` for a lane of another machine.
    pub folder: Option<LaneFolder>,
    /// What teardown has left on purpose, and why.
    pub warnings: Mutex<Vec<String>>,
    cluster: OnceLock<Cluster>,
    scratch: PathBuf,
}

impl LaneHandle {
    /// The lane in `record`, as far as it has been set up.
    pub fn new(mut record: LaneRecord, folder: Option<LaneFolder>, config: &Config) -> Result<Self> {
        if !is_private(&record.local.scratch) {
            record.local.scratch = create_scratch()?;
            folder.iter().try_for_each(|folder| folder.save(&record))?;
        }
        let config = record.applied_to(config)?;
        Ok(Self {
            run: record.run.clone(),
            environment: config.environment.clone(),
            config,
            servers: Vec::new(),
            control: None,
            forward: None,
            renewal: None,
            relay: None,
            exposed: Vec::new(),
            presence: Presence::default(),
            scratch: record.local.scratch.clone(),
            record: Mutex::new(record),
            folder,
            warnings: Mutex::default(),
            cluster: OnceLock::new(),
        })
    }

    /// Like [`new`](Self::new), but with the tools and kubeconfig files of two processes: those that set-up used may
    /// have gone with a CI job, and those of this process may be missing.
    pub fn for_teardown(record: LaneRecord, folder: Option<LaneFolder>, config: &Config) -> Result<Self> {
        let (own_kubeconfigs, search_path) = (config.environment.kubeconfigs(), record.local.search_path.clone());
        let mut lane = Self::new(record, folder, config)?;
        let environment = &mut lane.environment;
        environment.set("KUBECONFIG", std::env::join_paths([environment.kubeconfigs(), own_kubeconfigs].concat())?);
        environment.set("PATH", std::env::join_paths([environment.paths("PATH"), search_path].concat())?);
        Ok(lane)
    }

    /// Takes over renewing the Lease of a lane that another process set up.
    pub fn resume_renewal(&mut self) -> Result<()> {
        let record = self.record();
        if let Some(id) = in_cluster::lease_id(&record) {
            self.renewal = in_cluster::resume(self.cluster()?, &record.namespace, id)?;
        }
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
                bindings.extend(cluster.list_typed(&Select::within(&release.layout.sandbox_namespace))?);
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

    /// Removes the lane's files. The record stays if any undo step does.
    pub fn close(mut self) {
        (self.forward, self.renewal) = (None, None);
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
        let log = self.server_log(name)?;
        self.servers.push(tool.serving_from(&self.scratch).serve(log)?);
        Ok(())
    }

    /// The file for the output of the server with this name, which a run saves with its evidence.
    pub fn server_log(&self, name: &str) -> Result<PathBuf> {
        let log = self.path(&format!("{name}.log"));
        self.update(|record| record.local.logs.extend((!record.local.logs.contains(&log)).then(|| log.clone())))?;
        Ok(log)
    }

    pub fn check_servers(&mut self) -> Result<()> {
        self.servers.iter_mut().try_for_each(Server::check)?;
        self.control.as_ref().map_or(Ok(()), |control| control.check())
    }

    pub fn use_context(&mut self, kubeconfig: impl AsRef<OsStr>, context: &str) {
        self.environment.set("KUBECONFIG", kubeconfig);
        self.environment.set(CONTEXT, context);
        self.environment.set(ACTIVE_CONTEXT, context);
        self.config.settings.context = Some((ACTIVE_CONTEXT, context.into()));
        self.cluster.take();
    }

    pub fn use_namespace(&mut self, namespace: &str) {
        self.environment.set("OPENSHELL_E2E_SANDBOX_NAMESPACE", namespace);
        self.config.settings.namespace = namespace.into();
    }

    pub fn use_state_dir(&mut self, folder: PathBuf) {
        self.environment.set(state_folder::VARIABLE, &folder);
        self.config.settings.state_dir = folder;
    }

    /// Points the CLI at `gateway`. One that has a name is registered under that, and its endpoint is not exported.
    pub fn use_gateway(&mut self, gateway: Gateway) {
        match (&gateway.name, &gateway.endpoint) {
            (Some(name), _) => self.environment.set("OPENSHELL_GATEWAY", name),
            (None, endpoint) => {
                self.environment.set("OPENSHELL_GATEWAY_ENDPOINT", endpoint.as_deref().unwrap_or_default())
            }
        }
        self.config.settings.gateway = PinnedGateway::to(gateway);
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
        self.config.settings.workspace = "default".into();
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

    /// The settings, with the lane's variables for a child.
    pub fn config(&self) -> Config {
        self.config.with_environment(self.environment.clone())
    }

    /// Likewise, for Helm, kubectl and credential plugins.
    pub fn cluster_config(&self) -> Config {
        self.config.with_environment(self.cluster_environment())
    }

    pub fn settings(&self) -> Settings {
        self.config().settings
    }

    pub fn cluster(&self) -> Result<Cluster> {
        if let Some(cluster) = self.cluster.get() {
            return Ok(cluster.clone());
        }
        let cluster = self.cluster_config().cluster()?.context("the lane has no cluster")?;
        Ok(self.cluster.get_or_init(|| cluster).clone())
    }

    /// Helm as it sees the lane's own release.
    pub fn helm(&self, namespace: &str) -> Result<Helm> {
        Helm::of_lane(&self.run, &self.cluster_config(), namespace)
    }

    pub fn cli(&self) -> Result<Cli> {
        Ok(Cli::new(&self.settings())?)
    }
}

/// Creates a lane's private folder, with the one for its control socket.
pub fn create_scratch() -> Result<PathBuf> {
    let private = Permissions::from_mode(0o700);
    let scratch = tempfile::Builder::new().prefix("sandbox-e2e.").permissions(private).tempdir();
    let scratch = scratch.context("could not create a scratch folder")?.keep();
    fs::create_dir(scratch.join(CONTROL_FOLDER))?;
    Ok(scratch)
}
