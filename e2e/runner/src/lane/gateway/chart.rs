//! Which chart to install and with which values, for either generation of OpenShell.

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use sandbox_harness_core::clients::environment::Environment;
use sandbox_harness_core::policy::lane::RELEASE;
use semver::Version;
use serde_json::{Value, json};

use crate::lane::helm::values_flags;
use crate::sys::tool::Tool;

const MODERN: Version = Version::new(0, 1, 0);

/// The first release that is known to be published on quay.io instead of ghcr.io.
const MOVED: Version = Version::new(0, 1, 10);

#[derive(Debug)]
pub struct Chart {
    /// What follows the release's name in `helm install`.
    pub reference: Vec<String>,
    pub extra_values: Vec<PathBuf>,
    pub host_address: Option<IpAddr>,
    version: Version,
    registry: Option<String>,
    tag: Option<String>,
}

impl Chart {
    /// A CLI and a gateway of different generations do not work together, so the CLI's version decides.
    pub fn new(environment: &Environment, cli_version: &str) -> Result<Self> {
        let full = Version::parse(cli_version)
            .ok()
            .with_context(|| format!("the CLI's version `{cli_version}` cannot be read"))?;
        let version = Version::new(full.major, full.minor, full.patch);
        let reference = match environment.text("SANDBOX_E2E_CHART") {
            Some(chart) => {
                let is_path = chart.starts_with(['.', '/', '-']);
                ensure!(!is_path || Path::new(&chart).exists(), "SANDBOX_E2E_CHART: there is no chart at {chart}");
                vec![chart]
            }
            None => {
                ensure!(
                    full.pre.is_empty(),
                    "no chart is published for the CLI's version {full}; set SANDBOX_E2E_CHART"
                );
                let place = if version < MOVED {
                    "ghcr.io/nvidia/openshell/helm-chart"
                } else {
                    "quay.io/ai-openshell/charts/openshell"
                };
                vec![format!("oci://{place}"), format!("--version={version}")]
            }
        };
        let extra_values = environment.paths("OPENSHELL_E2E_KUBE_EXTRA_VALUES");
        for file in &extra_values {
            ensure!(file.is_file(), "OPENSHELL_E2E_KUBE_EXTRA_VALUES: there is no file {}", file.display());
        }
        let address = |text: String| {
            text.parse().ok().with_context(|| format!("OPENSHELL_E2E_HOST_GATEWAY_IP: `{text}` is not an IP address"))
        };
        Ok(Self {
            reference,
            extra_values,
            host_address: environment.text("OPENSHELL_E2E_HOST_GATEWAY_IP").map(address).transpose()?,
            registry: environment.text("OPENSHELL_REGISTRY").map(|registry| registry.trim_end_matches('/').into()),
            tag: environment.text("IMAGE_TAG"),
            version,
        })
    }

    /// A chart in OpenShell's source tree has the version 0.0.0, and by default asks for images with that tag.
    pub fn refuse_placeholder_tag(&self, environment: &Environment) -> Result<()> {
        let chart = &self.reference[0];
        if self.tag.is_some() || !Path::new(chart).exists() {
            return Ok(());
        }
        let render = Tool::new(environment, "helm").args(["template", RELEASE, chart]);
        let render = render.args(["--api-versions=agents.x-k8s.io/v1beta1,agents.x-k8s.io/v1beta1/Sandbox"]);
        // A chart that cannot be rendered without its cluster is left for the install to judge.
        let manifest = render.args(values_flags(&self.extra_values)).run().unwrap_or_default();
        let images = manifest.lines().filter_map(|line| line.trim_start_matches([' ', '-']).strip_prefix("image:"));
        match images.map(|image| image.trim_matches([' ', '"'])).find(|image| image.ends_with(":0.0.0")) {
            Some(image) => bail!(
                "SANDBOX_E2E_CHART: this chart asks for {image}, which is not published; set IMAGE_TAG, for example \
                 to {}, the CLI's version",
                self.version
            ),
            None => Ok(()),
        }
    }

    /// Before 0.1, a sandbox's Pod needs OpenShift's privileged SCC.
    pub fn needs_privileged_scc(&self) -> bool {
        self.version < MODERN
    }

    /// The values that the user's files may override. The gateway is reached only by port-forward.
    pub fn defaults(&self) -> Value {
        // Before 0.1 the handshake demands a certificate, but that does not count as a user's login. Later it
        // does, and the same value would let in a caller that has none.
        let auth = json!({ "allowUnauthenticatedUsers": self.version < MODERN });
        let mut values = json!({ "server": { "disableTls": false, "auth": auth } });
        // A loaded image must not be pulled again, even if its tag is `latest`.
        if self.version < MODERN {
            values["supervisor"]["image"]["pullPolicy"] = "IfNotPresent".into();
            values["server"]["sandboxImagePullPolicy"] = "IfNotPresent".into();
        } else {
            values["global"]["image"]["pullPolicy"] = "IfNotPresent".into();
            values["sandbox"]["image"]["pullPolicy"] = "IfNotPresent".into();
            values["supervisor"]["sandboxRuntime"]["networkPolicyEnforced"] = true.into();
        }
        values
    }

    /// The values that the lane relies on, or that a variable asks for.
    pub fn overrides(&self) -> Value {
        let mut values = json!({ "fullnameOverride": RELEASE, "server": { "telemetryEnabled": false } });
        if let Some(address) = self.host_address {
            values["server"]["hostGatewayIP"] = address.to_string().into();
        }
        for (path, name) in self.components() {
            let mut set =
                |key: &str, value: &str| path.iter().fold(&mut values, |at, part| &mut at[*part])[key] = value.into();
            match self.registry.as_ref().map(|registry| format!("{registry}/{name}")) {
                Some(repository) if self.version < MODERN => set("repository", &repository),
                Some(repository) => {
                    let (host, rest) = repository.split_once('/').unwrap_or_default();
                    set("registry", host);
                    set("repository", rest);
                }
                None => {}
            }
            self.tag.iter().for_each(|tag| set("tag", tag));
        }
        values
    }

    /// The images that the release will use, as far as the settings tell.
    pub fn images(&self) -> Vec<String> {
        let published = if self.version < MOVED { "ghcr.io/nvidia/openshell" } else { "quay.io/ai-openshell" };
        let (registry, tag) =
            (self.registry.as_deref().unwrap_or(published), self.tag.clone().unwrap_or(self.version.to_string()));
        ["gateway", "supervisor", "sandbox"].map(|name| format!("{registry}/{name}:{tag}")).into()
    }

    /// For each image, the path of its keys in the values, and its name.
    fn components(&self) -> &'static [(&'static [&'static str], &'static str)] {
        if self.version < MODERN {
            &[(&["image"], "gateway"), (&["supervisor", "image"], "supervisor")]
        } else {
            &[
                (&["gateway", "image"], "gateway"),
                (&["supervisor", "image"], "supervisor"),
                (&["sandboxRuntime", "image"], "sandbox"),
            ]
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chart(version: &str, pairs: &[(&'static str, &str)]) -> Result<Chart> {
        let mut environment = Environment::default();
        let all = [
            "SANDBOX_E2E_CHART",
            "OPENSHELL_REGISTRY",
            "IMAGE_TAG",
            "OPENSHELL_E2E_KUBE_EXTRA_VALUES",
            "OPENSHELL_E2E_HOST_GATEWAY_IP",
        ];
        all.into_iter().for_each(|name| environment.unset(name));
        pairs.iter().for_each(|(name, value)| environment.set(name, value));
        Chart::new(&environment, version)
    }

    #[test]
    fn the_published_chart_follows_the_cli() {
        for (version, place, privileged) in [
            ("0.0.111", "oci://ghcr.io/nvidia/openshell/helm-chart", true),
            ("0.1.7", "oci://ghcr.io/nvidia/openshell/helm-chart", false),
            ("0.1.14", "oci://quay.io/ai-openshell/charts/openshell", false),
        ] {
            let chart = chart(version, &[]).unwrap();
            assert_eq!(chart.reference, [place, &format!("--version={version}")]);
            assert_eq!(chart.needs_privileged_scc(), privileged);
            assert_eq!(
                chart.overrides(),
                json!({ "fullnameOverride": "openshell", "server": { "telemetryEnabled": false } })
            );
        }
    }

    #[test]
    fn image_keys_follow_the_generation() {
        let settings = [("OPENSHELL_REGISTRY", "localhost:5000/team/"), ("IMAGE_TAG", "123")];
        let old = chart("0.0.111", &settings).unwrap().overrides();
        assert_eq!(old["image"], json!({ "repository": "localhost:5000/team/gateway", "tag": "123" }));
        assert_eq!(old["supervisor"]["image"]["repository"], "localhost:5000/team/supervisor");

        let new = chart("0.1.7", &settings).unwrap().overrides();
        assert_eq!(
            new["gateway"]["image"],
            json!({ "registry": "localhost:5000", "repository": "team/gateway", "tag": "123" })
        );
        assert_eq!(
            (&new["sandboxRuntime"]["image"]["repository"], &new["image"]),
            (&json!("team/sandbox"), &Value::Null)
        );
    }

    #[test]
    fn bad_settings_are_named() {
        let errors = [
            chart("0.0.112-dev.3", &[]),
            chart("0.0.111", &[("SANDBOX_E2E_CHART", "/no/chart")]),
            chart("0.0.111", &[("OPENSHELL_E2E_KUBE_EXTRA_VALUES", ": /no/values.yaml")]),
            chart("0.0.111", &[("OPENSHELL_E2E_HOST_GATEWAY_IP", "host")]),
        ];
        insta::assert_snapshot!(errors.map(|result| result.unwrap_err().to_string()).join("\n"), @r"
        no chart is published for the CLI's version 0.0.112-dev.3; set SANDBOX_E2E_CHART
        SANDBOX_E2E_CHART: there is no chart at /no/chart
        OPENSHELL_E2E_KUBE_EXTRA_VALUES: there is no file /no/values.yaml
        OPENSHELL_E2E_HOST_GATEWAY_IP: `host` is not an IP address
        ");
    }
}
