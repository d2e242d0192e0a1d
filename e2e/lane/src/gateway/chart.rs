//! Which chart to install, and with which images.

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use sandbox_harness_core::clients::environment::Environment;
use sandbox_harness_core::model::upstream::chart::{HOMES, Home, IMAGES, Image, NIGHTLY, PROFILES};
use sandbox_harness_core::policy::lane::RELEASE;
use semver::Version;

use crate::helm::values_flags;
use sandbox_e2e_host::tool::Tool;

/// The variables that name a chart and the tag of its images.
type Variables = [&'static str; 2];

const INSTALL: Variables = ["SANDBOX_E2E_CHART", "IMAGE_TAG"];
pub const UPGRADE: Variables = ["SANDBOX_E2E_UPGRADE_CHART", "SANDBOX_E2E_UPGRADE_IMAGE_TAG"];

#[derive(Debug)]
pub struct Chart {
    variables: Variables,
    /// What follows the release's name in `helm install`.
    pub reference: Vec<String>,
    pub extra_values: Vec<PathBuf>,
    pub host_address: Option<IpAddr>,
    /// The host of the lane's Route, which the gateway's certificate must name.
    pub route_host: Option<String>,
    /// What the settings say of each of [`IMAGES`].
    pub(super) image_names: [ImageName; 3],
    cli_version: String,
    home: &'static Home,
}

/// The chart chooses each part that is left out.
#[derive(Debug)]
pub(super) struct ImageName {
    pub(super) repository: Option<String>,
    pub(super) tag: Option<String>,
    pub(super) digest: Option<String>,
}

impl ImageName {
    fn of(image: &Image, environment: &Environment, variables: Variables) -> Self {
        let tag = environment.text(variables[1]);
        let Some(whole) = environment.text(image.variable) else {
            let within = |registry: String| format!("{}/{}", registry.trim_end_matches('/'), image.name);
            return Self { repository: environment.text("OPENSHELL_REGISTRY").map(within), tag, digest: None };
        };
        let (named, digest) =
            whole.split_once('@').map_or((&*whole, None), |(named, digest)| (named, Some(digest.into())));
        match named.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')) {
            // The variable names the image that is installed. An upgrade takes another from its repository.
            split if variables == UPGRADE => {
                Self { repository: Some(split.map_or(named, |it| it.0).into()), tag, digest: None }
            }
            Some((repository, tag)) => Self { repository: Some(repository.into()), tag: Some(tag.into()), digest },
            None => Self { repository: Some(named.into()), tag, digest },
        }
    }
}

impl Chart {
    /// The chart to install, and then the one that tests may upgrade to, if the settings name any.
    pub fn with_upgrade(environment: &Environment, cli_version: &str) -> Result<Vec<Self>> {
        let upgrade = UPGRADE.iter().any(|name| environment.text(name).is_some()).then_some(UPGRADE);
        [INSTALL]
            .into_iter()
            .chain(upgrade)
            .map(|variables| Self::named_by(variables, environment, cli_version))
            .collect()
    }

    /// A CLI works only with a gateway of its own time, so its version picks the published chart. It decides
    /// nothing else.
    fn named_by(variables: Variables, environment: &Environment, cli_version: &str) -> Result<Self> {
        let version = Version::parse(cli_version).ok();
        let is_there = |home: &&Home| version.as_ref().is_none_or(|v| [v.major, v.minor, v.patch] >= home.since);
        let home = HOMES.iter().find(is_there).unwrap_or(&HOMES[0]);
        let reference = match environment.text(variables[0]).or(environment.text(INSTALL[0])) {
            Some(chart) => {
                let is_path = chart.starts_with(['.', '/', '-']);
                ensure!(!is_path || Path::new(&chart).exists(), "{}: there is no chart at {chart}", variables[0]);
                vec![chart]
            }
            None => {
                ensure!(
                    version.is_some_and(|version| version.pre.is_empty() || version.pre.starts_with("pre.")),
                    "no chart is published for the CLI's version {cli_version}; set SANDBOX_E2E_CHART, for the \
                     nightly build to {}:{NIGHTLY}",
                    HOMES[0].chart
                );
                vec![home.chart.into(), format!("--version={cli_version}")]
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
            variables,
            reference,
            extra_values,
            host_address: environment.text("OPENSHELL_E2E_HOST_GATEWAY_IP").map(address).transpose()?,
            route_host: None,
            image_names: IMAGES.each_ref().map(|image| ImageName::of(image, environment, variables)),
            cli_version: cli_version.into(),
            home,
        })
    }

    /// Where the chart lies on this machine, if it does.
    pub fn folder(&self) -> Option<PathBuf> {
        Path::new(&self.reference[0]).canonicalize().ok()
    }

    /// The [`reference`](Self::reference) for a process in another working folder.
    pub fn full_reference(&self) -> Vec<String> {
        self.folder().map_or(self.reference.clone(), |folder| vec![folder.display().to_string()])
    }

    /// The example provider profiles of the checkout that the chart is in.
    pub fn example_profiles(&self) -> Option<PathBuf> {
        let (path, always_there) = PROFILES;
        self.folder()?
            .join(path)
            .canonicalize()
            .ok()
            .filter(|folder| folder.join(format!("{always_there}.yaml")).is_file())
    }

    /// A chart in OpenShell's source tree has the version 0.0.0, and by default asks for images with that tag.
    pub fn refuse_placeholder_tag(&self, environment: &Environment) -> Result<()> {
        let (chart, [variable, tag]) = (&self.reference[0], self.variables);
        let gateway = &self.image_names[0];
        if gateway.tag.is_some() || gateway.digest.is_some() || self.folder().is_none() {
            return Ok(());
        }
        let render = Tool::new(environment, "helm").args(["template", RELEASE, chart]);
        let render = render.args(["--api-versions=agents.x-k8s.io/v1beta1,agents.x-k8s.io/v1beta1/Sandbox"]);
        // A chart that cannot be rendered without its cluster is left for the install to judge.
        let manifest = render.args(values_flags(&self.extra_values)).run().unwrap_or_default();
        let images = manifest.lines().filter_map(|line| line.trim_start_matches([' ', '-']).strip_prefix("image:"));
        match images.map(|image| image.trim_matches([' ', '"'])).find(|image| image.ends_with(":0.0.0")) {
            Some(image) => bail!(
                "{variable}: this chart asks for {image}, which is not published; set {tag}, for example to {}, the \
                 CLI's version",
                self.cli_version
            ),
            None => Ok(()),
        }
    }

    /// The images that the release will use, as far as the settings tell.
    pub fn images(&self) -> Vec<String> {
        let whole = |(image, name): (&Image, &ImageName)| {
            let repository = name.repository.clone().unwrap_or(format!("{}/{}", self.home.images, image.name));
            match &name.digest {
                Some(digest) => format!("{repository}@{digest}"),
                None => format!("{repository}:{}", name.tag.as_ref().unwrap_or(&self.cli_version)),
            }
        };
        IMAGES.iter().zip(&self.image_names).map(whole).collect()
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub fn chart(version: &str, pairs: &[(&'static str, &str)]) -> Result<Chart> {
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
        Chart::named_by(INSTALL, &environment, version)
    }

    #[test]
    fn the_published_chart_follows_the_cli() {
        for (version, place) in [
            ("0.0.111", "oci://ghcr.io/nvidia/openshell/helm-chart"),
            ("0.1.7", "oci://ghcr.io/nvidia/openshell/helm-chart"),
            ("0.1.14", "oci://quay.io/ai-openshell/charts/openshell"),
            ("0.2.0-pre.3", "oci://quay.io/ai-openshell/charts/openshell"),
        ] {
            assert_eq!(chart(version, &[]).unwrap().reference, [place, &format!("--version={version}")]);
        }
    }

    #[test]
    fn a_chart_that_is_named_needs_no_version() {
        let settings =
            [("SANDBOX_E2E_CHART", "oci://a.test/chart"), ("SUPERVISOR_IMAGE", "a.test:80/s"), ("IMAGE_TAG", "7")];
        let images = chart("next", &settings).unwrap().images();
        assert_eq!(images[..2], ["quay.io/ai-openshell/gateway:7", "a.test:80/s:7"]);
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
        no chart is published for the CLI's version 0.0.112-dev.3; set SANDBOX_E2E_CHART, for the nightly build to oci://quay.io/ai-openshell/charts/openshell:0.0.0-dev
        SANDBOX_E2E_CHART: there is no chart at /no/chart
        OPENSHELL_E2E_KUBE_EXTRA_VALUES: there is no file /no/values.yaml
        OPENSHELL_E2E_HOST_GATEWAY_IP: `host` is not an IP address
        ");
    }
}
