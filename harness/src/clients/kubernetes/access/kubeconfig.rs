//! Reads one context's cluster and user from the files of `KUBECONFIG`, by kubectl's rules.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use serde_json::Value;

use super::files::{find, read_files};
use crate::{Error, Result};

/// An entry of `clusters`. Here and in `users`, an empty string means that a field is not set.
#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(super) struct ClusterEntry {
    pub(super) server: String,
    pub(super) tls_server_name: String,
    pub(super) insecure_skip_tls_verify: bool,
    pub(super) proxy_url: String,
    pub(super) disable_compression: bool,
    pub(super) extensions: Vec<Value>,
    certificate_authority: String,
    certificate_authority_data: String,
}

/// An entry of `users`.
#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(super) struct UserEntry {
    pub(super) username: String,
    pub(super) password: String,
    pub(super) r#as: String,
    pub(super) as_uid: String,
    pub(super) as_groups: Vec<String>,
    pub(super) as_user_extra: BTreeMap<String, Vec<String>>,
    pub(super) auth_provider: Option<AuthProvider>,
    pub(super) exec: Option<Exec>,
    token: String,
    #[serde(rename = "tokenFile")]
    token_file: String,
    client_certificate: String,
    client_certificate_data: String,
    client_key: String,
    client_key_data: String,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct AuthProvider {
    pub(super) name: String,
    pub(super) config: BTreeMap<String, String>,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Exec {
    pub(super) api_version: String,
    pub(super) command: String,
    pub(super) args: Vec<String>,
    pub(super) env: Vec<Variable>,
    pub(super) install_hint: String,
    pub(super) provide_cluster_info: bool,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct Variable {
    pub(super) name: String,
    pub(super) value: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ContextEntry {
    cluster: String,
    user: String,
}

/// PEM text, with the field that it came from, for messages.
#[derive(Clone, PartialEq)]
pub(super) struct Pem {
    pub(super) field: String,
    pub(super) text: Vec<u8>,
}

/// What a context names.
#[derive(Clone, PartialEq)]
pub(super) struct Entries {
    pub(super) cluster: ClusterEntry,
    pub(super) user: UserEntry,
}

/// The certificates, key and token that the entries hold or point to.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Material {
    pub(super) authority: Option<Pem>,
    /// The client's certificate and its key.
    pub(super) identity: Option<(Pem, Pem)>,
    pub(super) token: Option<String>,
}

impl Entries {
    /// Finds `context`, which `variable` named. The first file that defines a name wins, and a
    /// file that does not exist is skipped.
    pub(super) fn read(paths: &[PathBuf], variable: &'static str, context: &str) -> Result<Self> {
        let files = read_files(paths)?;
        let invalid = |problem| Error::Setting { name: variable, problem };
        let Some((names, _)) = find::<ContextEntry>(&files, "context", context)? else {
            let contexts = files.iter().flat_map(|file| file.entries("context"));
            let known: Vec<_> = contexts.filter_map(|named| named["name"].as_str()).collect();
            let known = if known.is_empty() { "none".into() } else { known.join(", ") };
            return Err(invalid(format!("the kubeconfig has no context `{context}`; it has {known}")));
        };
        let (mut cluster, folder) = find::<ClusterEntry>(&files, "cluster", &names.cluster)?.unwrap_or_default();
        resolve(&folder, [&mut cluster.certificate_authority]);
        let (mut user, folder) = find::<UserEntry>(&files, "user", &names.user)?.unwrap_or_default();
        // A command with no slash is looked for on PATH.
        let command = user.exec.as_mut().map(|exec| &mut exec.command).filter(|command| command.contains('/'));
        resolve(
            &folder,
            [&mut user.client_certificate, &mut user.client_key, &mut user.token_file].into_iter().chain(command),
        );
        let entries = Self { cluster, user };
        if entries.cluster.server.trim().is_empty() {
            let cluster = &names.cluster;
            return Err(invalid(format!("context `{context}` names the cluster `{cluster}`, which has no server")));
        }
        Ok(entries)
    }

    /// The other files that the entries point to.
    pub(super) fn files(&self) -> impl Iterator<Item = PathBuf> {
        let Self { cluster, user } = self;
        let paths = [&cluster.certificate_authority, &user.client_certificate, &user.client_key, &user.token_file];
        paths.into_iter().filter(|path| !path.is_empty()).map(PathBuf::from)
    }

    pub(super) fn authority(&self) -> Result<Option<Pem>, String> {
        let cluster = &self.cluster;
        pem("certificate-authority", &cluster.certificate_authority, &cluster.certificate_authority_data)
    }

    pub(super) fn material(&self) -> Result<Material, String> {
        let user = &self.user;
        let identity = match pem("client-certificate", &user.client_certificate, &user.client_certificate_data)? {
            Some(certificate) => {
                let missing = || format!("`{}` has no key; set `client-key` or `client-key-data`", certificate.field);
                let key = pem("client-key", &user.client_key, &user.client_key_data)?.ok_or_else(missing)?;
                Some((certificate, key))
            }
            None => None,
        };
        Ok(Material { authority: self.authority()?, identity, token: self.token()? })
    }

    /// `tokenFile` wins over `token` whenever it can be read.
    fn token(&self) -> Result<Option<String>, String> {
        let (inline, path) = (self.user.token.trim(), &self.user.token_file);
        let fallback = (!inline.is_empty()).then(|| inline.to_owned());
        if path.is_empty() {
            return Ok(fallback);
        }
        let problem = match fs::read_to_string(path) {
            Ok(token) if !token.trim().is_empty() => return Ok(Some(token.trim().into())),
            Ok(_) => format!("`tokenFile` {path} is empty"),
            Err(cause) => format!("cannot read `tokenFile` {path}: {cause}"),
        };
        fallback.map(Some).ok_or(problem)
    }
}

fn resolve<'a>(folder: &Path, paths: impl IntoIterator<Item = &'a mut String>) {
    for path in paths.into_iter().filter(|path| !path.is_empty()) {
        *path = folder.join(&*path).display().to_string();
    }
}

/// Reads a field that comes in two forms: `FIELD` is a path, and `FIELD-data` is base64.
fn pem(field: &str, path: &str, data: &str) -> Result<Option<Pem>, String> {
    let data: String = data.split_whitespace().collect();
    if !data.is_empty() {
        let field = format!("{field}-data");
        let invalid = |_| format!("`{field}` is not base64; it must hold the PEM file, encoded once more");
        return Ok(Some(Pem { text: BASE64_STANDARD.decode(data).map_err(invalid)?, field }));
    }
    if path.is_empty() {
        return Ok(None);
    }
    let text = fs::read(path).map_err(|cause| format!("cannot read `{field}` {path}: {cause}"))?;
    Ok(Some(Pem { field: field.into(), text }))
}

#[cfg(test)]
mod tests {
    use super::*;

    const CONFIG: &str = "contexts:\n- name: e2e\n  context: {cluster: c, user: u}\n\
                          clusters:\n- name: c\n  cluster: {server: 'https://127.0.0.1:1'}\n";

    fn read(files: &[(&str, Option<&str>)], context: &str) -> Result<Entries> {
        let folder = tempfile::tempdir().unwrap();
        let paths = files.iter().map(|(name, text)| {
            let path = folder.path().join(name);
            text.inspect(|text| fs::write(&path, text).unwrap());
            path
        });
        Entries::read(&paths.collect::<Vec<_>>(), "OPENSHELL_E2E_KUBE_CONTEXT", context)
    }

    #[test]
    fn a_list_may_hold_missing_empty_and_crlf_files() {
        let crlf = CONFIG.replace('\n', "\r\n");
        let entries = read(&[("missing", None), ("empty", Some("")), ("windows", Some(&crlf))], "e2e").unwrap();
        assert_eq!(entries.cluster.server, "https://127.0.0.1:1");
    }

    #[test]
    fn the_first_file_that_defines_a_name_wins_whole() {
        let first = "users:\n- name: u\n  user: {token: first}\n";
        let second = format!("{CONFIG}users:\n- name: u\n  user: {{token: second, as: other}}\n");
        let user = read(&[("first", Some(first)), ("second", Some(&second))], "e2e").unwrap().user;
        assert_eq!((user.token.as_str(), user.r#as.as_str()), ("first", ""));
    }

    #[test]
    fn the_nulls_that_kubectl_writes_are_accepted() {
        let users = "preferences: {}\nusers:\n- name: old\n  user:\n    auth-provider:\n      config: null\n      \
                     name: gcp\n- name: u\n  user:\n    exec:\n      args: null\n      env: null\n      command: aws\n";
        let user = read(&[("config", Some(&format!("{CONFIG}{users}")))], "e2e").unwrap().user;
        assert_eq!(user.exec.unwrap().command, "aws");
    }

    #[test]
    fn a_file_may_be_utf_16_as_powershell_writes_it() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, Vec::from_iter(format!("\u{feff}{CONFIG}").encode_utf16().flat_map(u16::to_le_bytes)))
            .unwrap();
        assert_eq!(Entries::read(&[file.path().into()], "", "e2e").unwrap().cluster.server, "https://127.0.0.1:1");
    }

    #[test]
    fn a_value_of_the_wrong_type_is_named_but_not_quoted() {
        let config = format!("{CONFIG}users:\n- name: u\n  user: {{as: me, password: 20260101}}\n");
        let error = read(&[("config", Some(&config))], "e2e").err().unwrap().to_string();
        assert!(
            error.ends_with("`password` of user `u` has a value of the wrong type; text may need quotes"),
            "{error}"
        );
    }

    #[test]
    fn an_unknown_context_lists_the_known_ones() {
        assert_eq!(
            read(&[("config", Some(CONFIG))], "prod").err().unwrap().to_string(),
            "OPENSHELL_E2E_KUBE_CONTEXT: the kubeconfig has no context `prod`; it has e2e"
        );
    }

    #[test]
    fn a_broken_file_is_not_quoted() {
        let broken = "users:\n- name: u\n  user:\n    client-key-data: aHVudGVyMg==\n   oops: [\n";
        let error = read(&[("config", Some(broken))], "e2e").err().unwrap().to_string();
        assert!(error.starts_with("KUBECONFIG: cannot use ") && !error.contains("aHVudGVyMg"), "{error}");
    }
}
