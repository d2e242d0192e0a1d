//! The checks of this machine: programs, Docker, and the chart's settings.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use sandbox_harness_core::clients::cli::Cli;
use sandbox_harness_core::clients::environment::Environment;
use sandbox_harness_core::clients::settings::Settings;
use sandbox_harness_core::util::deadline::Deadline;

use super::Checks;
use crate::cluster::agent_sandbox::Manifest;
use crate::gateway::chart::Chart;
use crate::{ClusterSource, GatewaySource, Plan, Provider};
use sandbox_e2e_host::tool::Tool;

const QUICK: Duration = Duration::from_secs(20);

const CONTROL_PLANE: &str = if cfg!(all(target_os = "linux", target_arch = "x86_64")) {
    "in a checkout, `scripts/mise run e2e` installs the control plane; elsewhere, run \
                             `micromamba create -p ~/.sandbox-e2e -c conda-forge etcd kubernetes-server \
                             kubernetes-client` and put ~/.sandbox-e2e/bin on PATH"
} else {
    "etcd and the API server are packaged for Linux x86-64 only; here use --lane kind or --lane k3s, which need Docker, \
     or --lane kubernetes with a context"
};

/// A program, the arguments that make it print its version, and how to get it.
struct Program(&'static str, &'static [&'static str], &'static str);

const KUBECTL: Program =
    Program("kubectl", &["version", "--client"], "install it: https://kubernetes.io/docs/tasks/tools/");
const HELM: Program =
    Program("helm", &["version", "--short"], "install Helm 3.13 or later: https://helm.sh/docs/intro/install/");
const KIND: Program = Program("kind", &["version"], "install it: https://kind.sigs.k8s.io/docs/user/quick-start/");
const K3D: Program = Program("k3d", &["version"], "install k3d 5: https://k3d.io/");

impl Checks {
    pub(super) fn tools(&mut self, plan: &Plan, settings: &Settings, with_versions: bool) {
        let environment = &settings.environment;
        let mut programs = Vec::new();
        match plan.cluster {
            ClusterSource::ControlPlane => {
                programs.extend(
                    ["etcd", "kube-apiserver", "kube-controller-manager"]
                        .map(|name| Program(name, &["--version"], CONTROL_PLANE)),
                );
            }
            ClusterSource::Created(provider) => {
                let remedy = "install or start Docker, and make sure that you may use its socket; or use --lane \
                              local, which needs none, or --lane kubernetes with a context";
                self.expect("Docker", docker(environment), remedy);
                programs.push(if provider == Provider::Kind { KIND } else { K3D });
            }
            ClusterSource::Context(_) => {}
        }
        if plan.gateway == GatewaySource::Chart {
            programs.extend([KUBECTL, HELM]);
        }
        for Program(name, version, remedy) in programs {
            let found = which::which(name).ok().with_context(|| format!("{name} is not on PATH")).and_then(|path| {
                match with_versions {
                    true => Ok(Tool::new(environment, path)
                        .args(version)
                        .within(QUICK)
                        .run()?
                        .lines()
                        .next()
                        .unwrap_or_default()
                        .into()),
                    false => Ok(String::new()),
                }
            });
            let said = self.0.iter().any(|check| check.remedy.as_deref() == Some(remedy));
            self.require(name, found, (!said).then_some(remedy), String::clone);
        }

        if plan.gateway != GatewaySource::Simulator {
            let version = Cli::new(settings).and_then(|cli| cli.by(Deadline::after(QUICK)).version());
            if let (Some(version), GatewaySource::Chart) =
                (self.require("openshell", version, None, String::clone), plan.gateway)
            {
                let charts =
                    Manifest::new(environment, plan.api).and_then(|_| Chart::with_upgrade(environment, &version));
                let checked =
                    |chart: &Chart| chart.refuse_placeholder_tag(environment).map(|()| chart.reference.join(" "));
                let names = charts.and_then(|charts| charts.iter().map(checked).collect::<anyhow::Result<Vec<_>>>());
                self.require("chart", names, None, |names| names.join(", and for an upgrade "));
            }
        }
    }
}

fn docker(environment: &Environment) -> Result<String> {
    which::which("docker").ok().context("this lane needs Docker, and docker is not on PATH")?;
    let version =
        Tool::new(environment, "docker").args(["version", "--format", "{{.Server.Version}}"]).within(QUICK).run();
    let last_line = |error: anyhow::Error| error.to_string().lines().last().unwrap_or_default().trim().to_owned();
    Ok(version
        .map_err(|error| anyhow!("this lane needs Docker, and no engine answers: {}", last_line(error)))?
        .trim()
        .into())
}
