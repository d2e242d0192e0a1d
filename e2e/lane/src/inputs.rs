//! What a lane was set up from, so that no later run takes it for the gateway that other settings describe.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use sandbox_e2e_host::tool::Tool;
use sandbox_harness_core::clients::cli::Cli;
use sandbox_harness_core::clients::environment::Environment;
use sandbox_harness_core::model::upstream::chart::IMAGES;
use sandbox_harness_core::util::deadline::Deadline;
use sandbox_harness_core::util::threads::parallel;
use walkdir::WalkDir;

use crate::gateway::chart::{Chart, UPGRADE};
use crate::gateway::database;
use crate::gateway::install::FURTHER_IMAGES;
use crate::gateway::test_fixtures::PULL_SECRET;
use crate::state::{LaneRecord, Local, PROTOCOL};
use crate::{ClusterSource, Config, GatewaySource, LaneHandle, Plan, relay};

const CLI: &str = "OPENSHELL_BIN";
const CHART: &str = "SANDBOX_E2E_CHART";
const VALUES: &str = "OPENSHELL_E2E_KUBE_EXTRA_VALUES";
const MANIFEST: &str = "SANDBOX_E2E_AGENT_SANDBOX_MANIFEST";
const HOST: &str = "OPENSHELL_E2E_HOST_GATEWAY_IP";

/// The settings of a chart lane that only its set-up reads.
const SETTINGS: [&str; 17] = [
    CHART,
    VALUES,
    MANIFEST,
    HOST,
    "AGENT_SANDBOX_VERSION",
    "IMAGE_TAG",
    "OPENSHELL_REGISTRY",
    IMAGES[0].variable,
    IMAGES[1].variable,
    IMAGES[2].variable,
    UPGRADE[0],
    UPGRADE[1],
    database::IMAGE_VARIABLE,
    relay::IMAGE_VARIABLE,
    FURTHER_IMAGES[1],
    PULL_SECRET,
    "SANDBOX_E2E_NODE_IMAGE",
];

const QUICK: Duration = Duration::from_secs(20);

#[derive(Default)]
struct Inputs {
    /// By variable, with every path in full.
    settings: BTreeMap<String, String>,
    /// A digest for each setting that names files, and for each image or published chart that can be looked at.
    contents: BTreeMap<String, String>,
}

/// Puts the inputs in the record. It comes before set-up reads them, so that an edit meanwhile counts as a change.
pub fn note(lane: &LaneHandle) -> Result<()> {
    let Inputs { settings, contents } = Inputs::read(&lane.record().plan, &lane.config())?;
    lane.update(|record| (record.local.settings, record.local.contents) = (settings, contents))
}

/// `environment` as `env` leaves it: with the lane's CLI and address, and its value for each setting that is not set.
pub fn adopted(record: &LaneRecord, environment: &Environment) -> Environment {
    let mut adopted = environment.clone();
    for name in SETTINGS.into_iter().chain([CLI]) {
        let own = environment.text(name).filter(|_| ![CLI, HOST].contains(&name));
        match own.as_ref().or(record.local.settings.get(name)) {
            Some(value) => adopted.set(name, value),
            None => adopted.unset(name),
        }
    }
    adopted
}

/// The settings that the lane was set up without, and that a shell must not keep from another lane.
pub fn absent(record: &LaneRecord) -> impl Iterator<Item = &'static str> {
    let is_chart = record.plan.gateway == GatewaySource::Chart;
    SETTINGS.into_iter().filter(move |name| is_chart && !record.local.settings.contains_key(*name))
}

/// How the lane differs from the one that `environment` would set up now, one line for each thing.
pub fn differences(record: &LaneRecord, config: &Config) -> Result<Vec<String>> {
    let Local { settings, contents, protocol, .. } = &record.local;
    if *protocol != PROTOCOL {
        return Ok(vec!["another version of sandbox-e2e set it up".into()]);
    }
    let mut environment = config.environment.clone();
    // Without a CLI of its own, a run takes the lane's.
    if let (Some(cli), None, Err(_)) = (settings.get(CLI), environment.text(CLI), which::which("openshell")) {
        environment.set(CLI, cli);
    }
    let mut now = Inputs::read(&record.plan, &config.with_environment(environment))?;
    // The lane has found this address by itself, and `env` has exported it.
    if !settings.contains_key(HOST) && now.settings.get(HOST).map(String::as_str) == record.variable(HOST) {
        now.settings.remove(HOST);
    }

    let show = |value: Option<&String>| value.map_or("not set".into(), |value| format!("`{value}`"));
    let mut differences = Vec::new();
    for name in SETTINGS.into_iter().chain([CLI]) {
        let (old, new) = (settings.get(name), now.settings.get(name));
        // Files are the same if their contents are, wherever they lie.
        let digest = now.contents.remove(name);
        if old != new && (digest.is_none() || digest.as_ref() != contents.get(name)) {
            differences.push(format!("{name} was {}, and is {} now", show(old), show(new)));
        } else if digest.as_ref() != contents.get(name) {
            differences.push(format!("the files of {name} have changed"));
        }
    }
    // After another setting, the images' names would only repeat it.
    if differences.is_empty() {
        let changed = now.contents.iter().filter(|(what, digest)| contents.get(*what) != Some(digest));
        differences.extend(changed.map(|(what, _)| format!("{what} has changed")));
    }
    Ok(differences)
}

impl Inputs {
    fn read(plan: &Plan, Config { environment, settings, .. }: &Config) -> Result<Self> {
        let mut inputs = Self::default();
        if plan.gateway == GatewaySource::Simulator {
            return Ok(inputs);
        }
        inputs.settings.insert(CLI.into(), settings.cli()?.display().to_string());
        if !plan.owns_gateway() {
            return Ok(inputs);
        }
        let version = Cli::new(settings)?.by(Deadline::after(QUICK)).version()?;
        let charts = Chart::with_upgrade(environment, &version)?;
        inputs.contents.insert("the CLI's version".into(), version);
        SETTINGS.into_iter().try_for_each(|name| inputs.add_setting(name, environment))?;

        if let Some(folder) = charts[0].example_profiles() {
            inputs.contents.insert("the checkout's provider profiles".into(), digest(files_in(&folder)?));
        }

        let ask =
            |program, arguments: &[&str]| Tool::new(environment, program).args(arguments).within(QUICK).run().ok();
        if let Some(reference) = environment.text(CHART).filter(|_| !inputs.contents.contains_key(CHART)) {
            let shown = ask("helm", &["show", "all", &reference]);
            inputs.contents.extend(shown.map(|shown| (format!("the chart {reference}"), digest(shown))));
        }
        // Only a cluster that the lane creates gets the sandboxes' image from Docker too.
        let loaded = settings
            .image
            .clone()
            .filter(|image| matches!(plan.cluster, ClusterSource::Created(_)) && !image.contains('@'));
        let images = parallel(charts.iter().flat_map(Chart::images).chain(loaded), |image| {
            let id = ask("docker", &["image", "inspect", "--format", "{{.Id}}", "--", &image])?;
            Some((format!("Docker's image {image}"), id.trim().into()))
        });
        inputs.contents.extend(images.into_iter().flatten());
        Ok(inputs)
    }

    fn add_setting(&mut self, name: &str, environment: &Environment) -> Result<()> {
        let Some(mut value) = environment.text(name) else { return Ok(()) };
        let paths = match name {
            VALUES => environment.paths(name),
            _ if [CHART, UPGRADE[0], MANIFEST].contains(&name) => {
                Vec::from_iter(environment.path(name).filter(|path| path.exists()))
            }
            _ => Vec::new(),
        };
        if !paths.is_empty() {
            let trees: Result<Vec<_>> = paths.iter().map(|path| files_in(path)).collect();
            self.contents.insert(name.into(), digest(trees.with_context(|| format!("could not read {name}"))?));
            value = paths.iter().map(|path| path.to_string_lossy()).collect::<Vec<_>>().join(":");
        }
        self.settings.insert(name.into(), value);
        Ok(())
    }
}

/// The digest of each file at or below `root`, with its path from there.
fn files_in(root: &Path) -> Result<Vec<(PathBuf, String)>> {
    let mut files = Vec::new();
    let entries = WalkDir::new(root).follow_links(true).sort_by_file_name().into_iter();
    for entry in entries.filter_entry(|entry| entry.file_name() != ".git") {
        let entry = entry?;
        if entry.file_type().is_file() {
            files.push((entry.path().strip_prefix(root)?.into(), digest(std::fs::read(entry.path())?)));
        }
    }
    Ok(files)
}

/// It only has to notice an edit. If another build of this program computes another, the lane is refused.
fn digest(contents: impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    contents.hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}
