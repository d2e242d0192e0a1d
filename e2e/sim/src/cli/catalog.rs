//! `openshell workspace` and `openshell provider`.

use std::fs;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use super::arguments::{Format, ProfileVerb, ProviderVerb, WorkspaceVerb};
use super::client::{Client, reworded};
use super::pairs;
use crate::behaviour::variable;
use crate::grpc::messages::{
    self, CreateWorkspaceRequest, Empty, ImportProfilesRequest, ImportProfilesResponse, Metadata, Named, One, Profile,
};
use crate::grpc::{Method, Scope, Status};
use crate::protocol::{Labels, Provider, Workspace};

impl Client {
    pub(super) fn workspace(&self, verb: WorkspaceVerb) -> Result<()> {
        let style = self.style;
        match verb {
            WorkspaceVerb::Create { name, label } => {
                // The real CLI drops a label that has no `=`, without a word.
                let labels = label.iter().filter_map(|pair| pair.split_once('='));
                let labels = labels.map(|(key, value)| (key.into(), value.into())).collect();
                self.call::<Empty>(Method::CreateWorkspace, CreateWorkspaceRequest { name: name.clone(), labels })?;
                println!("{} Created workspace {}", style.tick(), style.bold(&name));
            }
            WorkspaceVerb::Get { name } => {
                let found: One<messages::Workspace> = self.call(Method::GetWorkspace, Named { name })?;
                let found = Workspace::from(found.item);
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
                let all: Vec<messages::Workspace> = self.list_all(Method::ListWorkspaces, selector, false)?;
                let all = Vec::from_iter(all.into_iter().map(Workspace::from));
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
                    self.call::<Empty>(Method::DeleteWorkspace, Named { name: name.clone() })?;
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
                let all: Vec<Profile> = self.list_all(Method::ListProviderProfiles, String::new(), false)?;
                println!("{:#}", all.iter().map(Profile::document).collect::<Result<Value>>()?);
            }
            ProviderVerb::Profile { global, verb } => self.profile(global, verb)?,
            ProviderVerb::Create { name, kind, credential, config } => {
                let item = messages::Provider {
                    metadata: Metadata { name: name.clone(), ..Metadata::default() },
                    kind: kind.trim().to_lowercase(),
                    credentials: credential.iter().map(|word| key_and_value(word)).collect::<Result<_>>()?,
                    config: pairs("--config", &config)?,
                };
                let created = self.call::<Empty>(Method::CreateProvider, One { item });
                created.map_err(|error| reworded(error, Status::InvalidArgument, ""))?;
                println!("{} Created provider {name}", style.tick());
            }
            ProviderVerb::Get { name } => {
                let found: One<messages::Provider> = self.call(Method::GetProvider, Named { name })?;
                let found = Provider::from(found.item);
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
            ProviderVerb::Delete { names } => self.delete_each("provider", &names, |name| {
                match self.delete_if_present(Method::DeleteProvider, name)? {
                    true => println!("{} Deleted provider {name}", style.tick()),
                    false => println!("{} Provider {name} not found", style.warning()),
                }
                Ok(())
            })?,
        }
        Ok(())
    }

    fn profile(&self, global: bool, verb: ProfileVerb) -> Result<()> {
        let scope = if global { Scope::Unset } else { self.scope() };
        match verb {
            ProfileVerb::Import { file, from } => {
                let mut files = Vec::from_iter(file);
                for entry in from.map(fs::read_dir).transpose()?.into_iter().flatten() {
                    files.extend(Some(entry?.path()).filter(|path| path.extension().is_some_and(|end| end == "yaml")));
                }
                for file in &files {
                    let item = Profile::of(&serde_saphyr::from_str(&fs::read_to_string(file)?)?)?;
                    let request = ImportProfilesRequest { profiles: vec![One { item }] };
                    let response: ImportProfilesResponse =
                        self.call_in(scope.clone(), Method::ImportProviderProfiles, request)?;
                    if let Some(diagnostic) = response.diagnostics.first() {
                        eprintln!("Provider profile diagnostics:\n  error {} {}", file.display(), diagnostic.message);
                        bail!("provider profile import failed");
                    }
                }
                println!("Imported {} provider profile{}.", files.len(), if files.len() == 1 { "" } else { "s" });
            }
            ProfileVerb::Export { id } => {
                let found: One<Profile> = self.call_in(scope, Method::GetProviderProfile, Named { name: id })?;
                print!("{}", serde_saphyr::to_string(&found.item.document()?)?);
            }
            ProfileVerb::Delete { id } => self.delete_each("provider profile", &[id], |id| {
                self.call_in::<Empty>(scope.clone(), Method::DeleteProviderProfile, Named { name: id.into() })?;
                println!("Deleted provider profile '{id}'.");
                Ok(())
            })?,
        }
        Ok(())
    }

    fn providers(&self, all_workspaces: bool) -> Result<Vec<Provider>> {
        let all: Vec<messages::Provider> = self.list_all(Method::ListProviders, String::new(), all_workspaces)?;
        Ok(all.into_iter().map(Provider::from).collect())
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
