//! Named gateways, in the same files as the real CLI keeps them. It ignores those in `/etc/openshell`.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::json;

use super::arguments::{Format, GatewayVerb};
use super::style::Style;
use crate::behaviour::variable;

pub(super) struct Gateways {
    /// From `--gateway` or `OPENSHELL_GATEWAY`.
    pub(super) chosen: Option<String>,
    pub(super) style: Style,
}

#[derive(Deserialize)]
struct Metadata {
    name: String,
    gateway_endpoint: String,
}

impl Gateways {
    fn active(&self) -> Option<String> {
        self.chosen.clone().or_else(selected)
    }

    pub(super) fn active_endpoint(&self) -> Result<String> {
        let name = self.active().context(
            "No active gateway.\nSet one with: openshell gateway select <name>\nOr register one with: openshell \
             gateway add <endpoint>",
        )?;
        let metadata = metadata(&name).with_context(|| {
            format!(
                "Unknown gateway '{name}'.\nRegister it first: openshell gateway add <endpoint> --name {name}\nOr \
                 list available gateways: openshell gateway select"
            )
        })?;
        Ok(metadata.gateway_endpoint)
    }

    pub(super) fn run(&self, verb: GatewayVerb) -> Result<()> {
        let tick = self.style.tick();
        match verb {
            GatewayVerb::Add { endpoint, name, .. } => {
                ensure!(
                    metadata(&name).is_none(),
                    "Gateway '{name}' already exists.\nRemove it first with: openshell gateway remove {name}\nOr \
                     choose a different name with: --name <name>"
                );
                let metadata = json!({
                    "name": name, "gateway_endpoint": endpoint,
                    "is_remote": false, "gateway_port": 0, "auth_mode": "plaintext",
                });
                fs::create_dir_all(folder(&name)?)?;
                fs::write(folder(&name)?.join("metadata.json"), format!("{metadata:#}"))?;
                fs::write(selection_file()?, &name)?;
                eprintln!("{tick} Gateway '{name}' added and set as active");
                for (field, value) in [("Endpoint:", endpoint.as_str()), ("Type:", "local"), ("Auth:", "plaintext")] {
                    eprintln!("  {} {value}", self.style.dim(field));
                }
            }
            GatewayVerb::Select { name } => {
                ensure!(metadata(&name).is_some(), "No gateway metadata found for '{name}'.");
                fs::write(selection_file()?, &name)?;
                eprintln!("{tick} Active gateway set to '{name}'");
            }
            GatewayVerb::Remove { name } => {
                ensure!(metadata(&name).is_some(), "No gateway metadata found for '{name}'.");
                fs::remove_file(folder(&name)?.join("metadata.json"))?;
                if selected().as_ref() == Some(&name) {
                    fs::remove_file(selection_file()?)?;
                }
                eprintln!("{tick} Gateway registration '{name}' removed.");
            }
            GatewayVerb::List { output } => self.list(output)?,
        }
        Ok(())
    }

    fn list(&self, output: Format) -> Result<()> {
        let folders = fs::read_dir(config()?.join("gateways")).into_iter().flatten().flatten();
        let mut all = Vec::from_iter(folders.filter_map(|folder| metadata(folder.file_name().to_str()?)));
        all.sort_by(|a, b| a.name.cmp(&b.name));
        let active = self.active();
        let is_active = |gateway: &Metadata| active.as_ref() == Some(&gateway.name);
        match output {
            Format::Json => {
                let describe = |gateway: &Metadata| {
                    json!({
                        "name": gateway.name, "endpoint": gateway.gateway_endpoint, "active": is_active(gateway),
                        "type": "local", "source": "user", "auth": "plaintext",
                        "is_remote": false, "remote_host": null, "resolved_host": null,
                    })
                };
                println!("{:#}", json!(Vec::from_iter(all.iter().map(describe))));
            }
            Format::Table if all.is_empty() => println!("No gateways found."),
            Format::Table => {
                let row = |gateway: &Metadata| {
                    let marker = if is_active(gateway) { '*' } else { ' ' };
                    [format!("{marker} {}", gateway.name), gateway.gateway_endpoint.clone()]
                };
                self.style.print_table([("  NAME", 0), ("ENDPOINT", 0)], &Vec::from_iter(all.iter().map(row)));
            }
        }
        Ok(())
    }
}

fn config() -> Result<PathBuf> {
    let home = || Some(Path::new(&variable("HOME")?).join(".config"));
    Ok(variable("XDG_CONFIG_HOME").map(PathBuf::from).or_else(home).context("HOME is not set")?.join("openshell"))
}

fn selection_file() -> Result<PathBuf> {
    Ok(config()?.join("active_gateway"))
}

/// The name that `gateway select` stored.
fn selected() -> Option<String> {
    let stored = fs::read_to_string(selection_file().ok()?).ok()?;
    Some(stored.trim().to_owned()).filter(|name| !name.is_empty())
}

fn folder(name: &str) -> Result<PathBuf> {
    let is_one_component = Path::new(name).file_name().is_some_and(|last| last == name);
    ensure!(is_one_component, "invalid gateway name '{name}': expected a single path component");
    Ok(config()?.join("gateways").join(name))
}

fn metadata(name: &str) -> Option<Metadata> {
    serde_json::from_slice(&fs::read(folder(name).ok()?.join("metadata.json")).ok()?).ok()
}
