//! Helm, aimed at one namespace, and the releases that are stored there.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use sandbox_e2e_host::tool::Tool;
use sandbox_harness_core::clients::environment::Environment;
use sandbox_harness_core::clients::kubernetes::{Cluster, Select};
use sandbox_harness_core::model::names::RunId;
use sandbox_harness_core::model::object::{Kind, Object};
use sandbox_harness_core::policy::Permit;
use sandbox_harness_core::policy::lane::{HelmRelease, LaneOwnership};
use sandbox_harness_core::util::process::shell_line;

use crate::rendered::Rendered;
use crate::{CONFIG_MAP, Config, RELEASE, is_labelled};

/// The variables that override the kubeconfig's context.
pub const TARGET_VARIABLES: [&str; 9] = [
    "HELM_KUBEAPISERVER",
    "HELM_KUBEASGROUPS",
    "HELM_KUBEASUSER",
    "HELM_KUBECAFILE",
    "HELM_KUBECONTEXT",
    "HELM_KUBEINSECURE_SKIP_TLS_VERIFY",
    "HELM_KUBETLS_SERVER_NAME",
    "HELM_KUBETOKEN",
    "HELM_NAMESPACE",
];

/// Says where Helm stores releases, and so which ones it sees. By default that is in Secrets.
pub const DRIVER: &str = "HELM_DRIVER";

#[derive(Clone)]
pub struct Helm {
    environment: Environment,
    pub cluster: Cluster,
    pub namespace: String,
    pub timeout: Duration,
    /// How long a Pod may be stuck before that fails a command.
    pub stuck_timeout: Duration,
}

impl Helm {
    pub fn new(config: &Config, namespace: &str) -> Result<Self> {
        let mut environment = config.environment.clone();
        TARGET_VARIABLES.into_iter().chain([DRIVER]).for_each(|name| environment.unset(name));
        Ok(Self {
            environment,
            cluster: config.cluster()?.context("the lane has no cluster")?,
            namespace: namespace.into(),
            timeout: config.install_timeout,
            stuck_timeout: config.settings.stuck_timeout,
        })
    }

    /// As it sees the release of the lane of `run`, which an earlier sandbox-e2e may have stored in a ConfigMap.
    pub fn of_lane(run: &RunId, config: &Config, namespace: &str) -> Result<Self> {
        let mut helm = Self::new(config, namespace)?;
        if helm.stored_in(CONFIG_MAP)?.iter().any(|stored| is_labelled(stored, run)) {
            helm.environment.set(DRIVER, "configmap");
        }
        Ok(helm)
    }

    pub fn tool(&self, arguments: &[&str]) -> Tool {
        let target = ["--kube-context", self.cluster.context(), "--namespace", &self.namespace];
        // Helm's own timeout applies to each hook and to the wait, one after the other.
        let limit = self.timeout * 2 + Duration::from_secs(60);
        Tool::new(&self.environment, "helm").args(arguments).args(target).within(limit)
    }

    /// kubectl, aimed at the same namespace.
    pub fn kubectl(&self) -> Tool {
        let target = ["--context", self.cluster.context(), "--namespace", &self.namespace];
        Tool::new(&self.environment, "kubectl").args(target)
    }

    /// What an `install` or an `upgrade` of the gateway would make. Newer charts do not render unless they can ask
    /// the cluster which APIs it serves.
    pub fn dry_run(&self, verb: &str, arguments: &[String]) -> Result<Rendered> {
        let output = self.tool(&[verb, "--dry-run=server", "--output=json", RELEASE]).args(arguments).run()?;
        // For a chart in a registry, Helm may first print what it has pulled.
        let json = output.lines().find(|line| line.starts_with('{')).context("Helm's dry run printed no JSON")?;
        Rendered::new(serde_json::from_str(json)?)
    }

    /// A command that waits for its objects.
    pub fn waiting(&self, arguments: &[&str]) -> Tool {
        self.tool(arguments).args(["--wait".into(), format!("--timeout={}s", self.timeout.as_secs().max(1))])
    }

    /// The names of the releases here, or of those that `run` installed.
    pub fn releases(&self, run: Option<&RunId>) -> Result<Vec<String>> {
        let wanted = self.stored()?.into_iter().filter(|stored| run.is_none_or(|run| is_labelled(stored, run)));
        Ok(wanted.filter_map(|stored| stored.label("name").map(String::from)).collect())
    }

    /// Whether the gateway's release is here, or, given `run`, whether that run installed it.
    pub fn has_gateway(&self, run: Option<&RunId>) -> Result<bool> {
        Ok(self.releases(run)?.iter().any(|name| name == RELEASE))
    }

    /// The permit for the gateway's release, if the lane installed it. It is that of the first revision
    /// that Helm still has, which is no younger than any part of the release.
    pub fn own_gateway(&self, ownership: &LaneOwnership) -> Result<Option<Permit<HelmRelease>>> {
        let Some(latest) = self.gateway()?.and_then(|stored| ownership.for_release(&stored).ok()) else {
            return Ok(None);
        };
        let revisions =
            self.cluster.list(latest.kind, &Select::beside(&latest).labelled(&format!("owner=helm,name={RELEASE}")))?;
        Ok(revisions
            .iter()
            .filter_map(|stored| ownership.for_release(stored).ok())
            .min_by_key(|stored| revision(stored)))
    }

    /// Like [`own_gateway`](Self::own_gateway), for a step that must not go on without it.
    pub fn require_own_gateway(&self, ownership: &LaneOwnership) -> Result<Permit<HelmRelease>> {
        self.own_gateway(ownership)?.context("the gateway there is not this lane's")
    }

    pub fn uninstall(&self, release: &Permit<HelmRelease>) -> Result<()> {
        self.waiting(&["uninstall", release.label("name").unwrap_or(RELEASE)]).run().map(drop)
    }

    /// Fails unless the gateway's release is just as `run` installed it, or has been rolled back to that.
    pub fn check_unchanged(&self, run: &RunId) -> Result<()> {
        let stored = self.gateway()?.filter(|stored| is_labelled(stored, run));
        let stored = stored.context("its Helm release has been uninstalled")?;
        let (latest, manifest) = (revision(&stored), |revision| {
            self.tool(&["get", "manifest", RELEASE, &format!("--revision={revision}")]).run().ok()
        });
        let is_as_installed = latest == 1 || manifest(1).is_some_and(|first| Some(first) == manifest(latest));
        ensure!(is_as_installed, "its Helm release has been changed, and is at revision {latest}");
        Ok(())
    }

    /// Fails if there is a gateway already. An install would take its objects over.
    pub fn refuse_existing_gateway(&self) -> Result<()> {
        let (namespace, spared) = (&self.namespace, "it is never overwritten or uninstalled");
        let attach = "to test against it, use --lane attach";
        let Some(stored) = self.gateway()? else {
            // Its release may be in a database, or it may have none.
            let services = self.cluster.list(Kind::SERVICE, &Select::within(namespace).named(RELEASE))?;
            ensure!(
                services.is_empty(),
                "namespace {namespace} already has a Service named {RELEASE}\n  {spared}; {attach}"
            );
            return Ok(());
        };
        let found = format!("namespace {namespace} already has a Helm release named {RELEASE}");
        let status = stored.label("status").unwrap_or_default();
        let why = match status {
            "deployed" => bail!("{found}\n  {spared}; {attach}"),
            "failed" | "uninstalled" => "",
            _ => ": Helm was interrupted, or is still at work",
        };
        let driver = if stored.kind == CONFIG_MAP { "HELM_DRIVER=configmap " } else { "" };
        let remove = uninstall_command(self.cluster.context(), namespace);
        bail!("{found}, in the state {status}{why}\n  {spared}; if nobody needs it, run: {driver}{remove}")
    }

    fn gateway(&self) -> Result<Option<Object>> {
        Ok(self.stored()?.into_iter().find(|stored| stored.label("name") == Some(RELEASE)))
    }

    /// The latest revision of each release. `helm list` would show only those of one driver.
    fn stored(&self) -> Result<Vec<Object>> {
        Ok([self.stored_in(Kind::SECRET)?, self.stored_in(CONFIG_MAP)?].concat())
    }

    fn stored_in(&self, kind: Kind) -> Result<Vec<Object>> {
        let mut revisions = self.cluster.list(kind, &Select::within(&self.namespace).labelled("owner=helm"))?;
        revisions.sort_by_key(revision);
        let mut latest = BTreeMap::new();
        latest.extend(revisions.into_iter().map(|stored| (stored.label("name").map(String::from), stored)));
        Ok(latest.into_values().collect())
    }
}

/// The command with which a user can uninstall the gateway's release.
pub fn uninstall_command(context: &str, namespace: &str) -> String {
    shell_line(["helm", "uninstall", RELEASE, "--kube-context", context, "--namespace", namespace])
}

fn revision(stored: &Object) -> u32 {
    stored.label("version").and_then(|text| text.parse().ok()).unwrap_or_default()
}

/// The `--values` flags for `files`. Helm splits that flag at commas, unless it is quoted as in CSV.
pub fn values_flags(files: &[PathBuf]) -> Vec<String> {
    let flag = |file: &PathBuf| match file.to_string_lossy() {
        path if path.contains([',', '"']) => format!("--values=\"{}\"", path.replace('"', "\"\"")),
        path => format!("--values={path}"),
    };
    files.iter().map(flag).collect()
}
