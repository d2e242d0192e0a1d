//! `openshell workspace` and `openshell provider`.

use std::fs;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use super::arguments::{Format, ProfileVerb, ProviderVerb, WorkspaceVerb};
use super::client::Client;
use super::pairs;
use crate::behaviour::variable;
use crate::protocol::{
    Labels, Operation, ProfileOperation, Provider, ProviderOperation, Variables, Workspace, WorkspaceOperation,
};

impl Client {
    pub(super) fn workspace(&self, verb: WorkspaceVerb) -> Result<()> {
        let style = self.style;
        match verb {
            WorkspaceVerb::Create { name, label } => {
                // The real CLI drops a label that has no `=`, without a word.
                let labels = label.iter().filter_map(|pair| pair.split_once('='));
                let labels = labels.map(|(key, value)| (key.into(), value.into())).collect();
                self.ask::<()>(Operation::Workspace(WorkspaceOperation::Create { name: name.clone(), labels }))?;
                println!("{} Created workspace {}", style.tick(), style.bold(&name));
            }
            WorkspaceVerb::Get { name } => {
                let found: Workspace = self.ask(Operation::Workspace(WorkspaceOperation::Get(name)))?;
                let (version, labels) = (found.resource_version.to_string(), in_one_line(&found.labels));
                let mut fields = vec![
                    ("Name:", found.name.as_str()),
                    ("Id:", &found.id),
                    ("Resource version:", &version),
                    ("Created:", &found.created_at),
                ];
                fields.extend((!labels.is_empty()).then_some(("Labels:", labels.as_str())));
                style.print_fields("Workspace:", &fields);
            }
            WorkspaceVerb::List { label_selector: selector, page } => {
                let all: Vec<Workspace> = self.ask(Operation::Workspace(WorkspaceOperation::List { selector }))?;
                let row = |found: &Workspace| {
                    let status = format!("{:?}", found.status);
                    [found.name.clone(), status, found.created_at.clone(), in_one_line(&found.labels)]
                };
                match (page.output, page.of(&all)) {
                    (Format::Json, listed) => println!("{:#}", json!(listed)),
                    (Format::Table, []) => println!("No workspaces found."),
                    (Format::Table, listed) => style.print_table(
                        [("NAME", 0), ("STATUS", 12), ("CREATED", 20), ("LABELS", 0)],
                        &Vec::from_iter(listed.iter().map(row)),
                    ),
                }
            }
            WorkspaceVerb::Delete { names } => {
                for name in names {
                    self.ask::<()>(Operation::Workspace(WorkspaceOperation::Delete(name.clone())))?;
                    println!("{} Deleted workspace {name}", style.tick());
                }
            }
        }
        Ok(())
    }

    pub(super) fn provider(&self, verb: ProviderVerb) -> Result<()> {
        let style = self.style;
        match verb {
            ProviderVerb::ListProfiles { .. } => {
                println!(
                    "{:#}",
                    self.ask::<Value>(Operation::Profile { global: false, operation: ProfileOperation::List })?
                );
            }
            ProviderVerb::Profile { global, verb } => self.profile(global, verb)?,
            ProviderVerb::Create { name, kind, credential, config } => {
                let values: Variables = credential.iter().map(|word| key_and_value(word)).collect::<Result<_>>()?;
                let provider = Provider {
                    name: name.clone(),
                    r#type: kind.trim().to_lowercase(),
                    credential_keys: values.keys().cloned().collect(),
                    config_keys: pairs("--config", &config)?.into_keys().collect(),
                    ..Provider::default()
                };
                self.ask::<()>(Operation::Provider(ProviderOperation::Create(provider, values)))?;
                println!("{} Created provider {name}", style.tick());
            }
            ProviderVerb::Get { name } => {
                let found: Provider = self.ask(Operation::Provider(ProviderOperation::Get(name)))?;
                let keys = |keys: &[String]| if keys.is_empty() { "<none>".into() } else { keys.join(", ") };
                style.print_fields(
                    "Provider:",
                    &[
                        ("Id:", &found.id),
                        ("Name:", &found.name),
                        ("Type:", &found.r#type),
                        ("Resource version:", &found.resource_version.to_string()),
                        ("Credential keys:", &keys(&found.credential_keys)),
                        ("Config keys:", &keys(&found.config_keys)),
                    ],
                );
            }
            ProviderVerb::List { names, all_workspaces, page } => {
                let all = self.providers(all_workspaces)?;
                let row = |found: &Provider| {
                    let [credentials, config] = [&found.credential_keys, &found.config_keys].map(Vec::len);
                    [found.name.clone(), found.r#type.clone(), credentials.to_string(), config.to_string()]
                };
                match (page.output, page.of(&all)) {
                    (Format::Json, listed) => println!("{:#}", json!(listed)),
                    (_, listed) if names && all_workspaces => {
                        listed.iter().for_each(|found| println!("{}/{}", found.workspace, found.name));
                    }
                    (_, listed) if names => listed.iter().for_each(|found| println!("{}", found.name)),
                    (_, []) => println!("No providers found."),
                    (_, listed) => style.print_table(
                        [("NAME", 0), ("TYPE", 0), ("CREDENTIAL_KEYS", 16), ("CONFIG_KEYS", 0)],
                        &Vec::from_iter(listed.iter().map(row)),
                    ),
                }
            }
            ProviderVerb::Delete { names } => {
                for name in names {
                    match self.ask(Operation::Provider(ProviderOperation::Delete(name.clone())))? {
                        true => println!("{} Deleted provider {name}", style.tick()),
                        false => println!("{} Provider {name} not found", style.warning()),
                    }
                }
            }
        }
        Ok(())
    }

    fn profile(&self, global: bool, verb: ProfileVerb) -> Result<()> {
        let ask = |operation| self.ask::<Value>(Operation::Profile { global, operation });
        match verb {
            ProfileVerb::Import { file, from } => {
                let mut files = Vec::from_iter(file);
                for entry in from.map(fs::read_dir).transpose()?.into_iter().flatten() {
                    files.extend(Some(entry?.path()).filter(|path| path.extension().is_some_and(|end| end == "yaml")));
                }
                for file in &files {
                    ask(ProfileOperation::Import(serde_saphyr::from_str(&fs::read_to_string(file)?)?))?;
                }
                println!("Imported {} provider profile{}.", files.len(), if files.len() == 1 { "" } else { "s" });
            }
            ProfileVerb::Export { id } => print!("{}", serde_saphyr::to_string(&ask(ProfileOperation::Export(id))?)?),
            ProfileVerb::Delete { id } => {
                ask(ProfileOperation::Delete(id.clone()))?;
                println!("Deleted provider profile '{id}'.");
            }
        }
        Ok(())
    }

    fn providers(&self, all_workspaces: bool) -> Result<Vec<Provider>> {
        self.ask(Operation::Provider(ProviderOperation::List { all_workspaces }))
    }

    /// Fails unless each of `names` is a provider. Unlike the real CLI, it never makes one from local credentials.
    pub(super) fn check_providers(&self, names: &[String]) -> Result<()> {
        let known = if names.is_empty() { Vec::new() } else { self.providers(false)? };
        match names.iter().find(|name| known.iter().all(|provider| provider.name != **name)) {
            Some(name) => bail!(
                "provider '{name}' not found and '{name}' is not a recognized provider type. Create it first with \
                 `openshell provider create --type <type> --name {name}`"
            ),
            None => Ok(()),
        }
    }
}

/// Reads a `--credential`, which is `KEY=VALUE` or the name of a variable.
fn key_and_value(credential: &str) -> Result<(String, String)> {
    if let Some((key, value)) = credential.split_once('=') {
        return Ok((key.trim().into(), value.into()));
    }
    variable(credential).map(|value| (credential.into(), value)).with_context(|| {
        format!("--credential {credential} requires local env var '{credential}' to be set to a non-empty value")
    })
}

fn in_one_line(labels: &Labels) -> String {
    Vec::from_iter(labels.iter().map(|(key, value)| format!("{key}={value}"))).join(", ")
}
