//! One context's cluster and user, and the certificates and tokens that they point to.
//!
//! kube's `Config` is not made from them. It prefers `token` to `tokenFile` and a plugin to a
//! certificate, unlike kubectl; it keeps a token file's line break; and it refuses wrapped base64.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kube::config::{AuthInfo, Cluster};
use secrecy::ExposeSecret;
use serde_json::{Value, json};

use super::files::{find, read_files};
use crate::{Error, Result};

/// What a context names.
pub(super) struct Entries {
    pub(super) cluster: Cluster,
    pub(super) user: AuthInfo,
}

/// What the entries hold or point to.
#[derive(Clone, Default)]
pub(super) struct Material {
    pub(super) authority: Option<Pem>,
    pub(super) credential: Credential,
}

#[derive(Clone, Default, PartialEq)]
pub(super) struct Credential {
    /// The field of the user that it comes from. `None` is nobody.
    pub(super) field: Option<&'static str>,
    pub(super) token: Option<String>,
    /// The client's certificate and its key.
    pub(super) identity: Option<(Pem, Pem)>,
    pub(super) expires: Option<SystemTime>,
}

/// PEM text, with the field that it came from, for messages.
#[derive(Clone, PartialEq)]
pub(super) struct Pem {
    pub(super) field: String,
    pub(super) text: Vec<u8>,
}

impl Credential {
    pub(super) fn has_expired(&self) -> bool {
        self.expires.is_some_and(|at| at <= SystemTime::now())
    }
}

impl Entries {
    /// Finds `context`, which `variable` named. The first file that defines a name wins, and a
    /// file that does not exist is skipped.
    pub(super) fn read(paths: &[PathBuf], variable: &'static str, context: &str) -> Result<Self> {
        let files = read_files(paths)?;
        let invalid = |problem| Error::Setting { name: variable, problem };
        let Some((names, _)) = find::<Value>(&files, "context", context)? else {
            let contexts = files.iter().flat_map(|file| file.entries("context"));
            let known: Vec<_> = contexts.filter_map(|named| named["name"].as_str()).collect();
            let known = if known.is_empty() { "none".into() } else { known.join(", ") };
            return Err(invalid(format!("the kubeconfig has no context `{context}`; it has {known}")));
        };
        let [cluster_name, user_name] = ["cluster", "user"].map(|kind| names[kind].as_str().unwrap_or_default());
        let (mut cluster, folder) = find::<Cluster>(&files, "cluster", cluster_name)?.unwrap_or_default();
        if cluster.server.is_none() {
            let problem = format!("context `{context}` names the cluster `{cluster_name}`, which has no server");
            return Err(invalid(problem));
        }
        resolve(&folder, &mut cluster.certificate_authority);
        let (mut user, folder) = find::<AuthInfo>(&files, "user", user_name)?.unwrap_or_default();
        let paths = [&mut user.client_certificate, &mut user.client_key, &mut user.token_file];
        resolve(&folder, paths.into_iter().flatten());
        // A command with no slash is looked for on PATH.
        let command = user.exec.as_mut().and_then(|exec| exec.command.as_mut());
        resolve(&folder, command.filter(|command| command.contains('/')));
        Ok(Self { cluster, user })
    }

    pub(super) fn server(&self) -> &str {
        self.cluster.server.as_deref().unwrap_or_default()
    }

    /// The other files that the entries point to.
    pub(super) fn files(&self) -> impl Iterator<Item = PathBuf> {
        let Self { cluster, user } = self;
        let paths = [&cluster.certificate_authority, &user.client_certificate, &user.client_key, &user.token_file];
        paths.into_iter().flatten().map(PathBuf::from)
    }

    pub(super) fn has_same_plugin(&self, other: &Self) -> bool {
        // kube's types cannot be compared.
        json!(self.user.exec) == json!(other.user.exec)
    }

    pub(super) fn material(&self) -> Result<Material, String> {
        let Self { cluster, user } = self;
        let (token, identity) = (self.token()?, self.identity()?);
        let by_precedence = [
            ("token", token.is_some()),
            ("password", user.username.is_some()),
            ("auth-provider", user.auth_provider.is_some()),
            ("client-certificate", identity.is_some()),
        ];
        let field = by_precedence.into_iter().find_map(|(field, is_set)| is_set.then_some(field));
        let authority = pem(
            "certificate-authority",
            &cluster.certificate_authority,
            cluster.certificate_authority_data.as_deref(),
        )?;
        Ok(Material { authority, credential: Credential { field, token, identity, expires: None } })
    }

    /// The token that kubectl has stored for an `auth-provider`.
    pub(super) fn id_token(&self) -> Result<Option<String>, String> {
        let Some(provider) = &self.user.auth_provider else { return Ok(None) };
        let way_out = match provider.name.as_str() {
            "oidc" => return Ok(provider.config.get("id-token").cloned()),
            "gcp" => "install gke-gcloud-auth-plugin and run `gcloud container clusters get-credentials`",
            "azure" => "install kubelogin and run `kubelogin convert-kubeconfig`",
            _ => "use an `exec` plugin",
        };
        Err(format!("`auth-provider: {}` is no longer supported, by kubectl either; {way_out}", provider.name))
    }

    fn identity(&self) -> Result<Option<(Pem, Pem)>, String> {
        let user = &self.user;
        let certificate = pem("client-certificate", &user.client_certificate, user.client_certificate_data.as_deref())?;
        let Some(certificate) = certificate else { return Ok(None) };
        match pem("client-key", &user.client_key, user.client_key_data.as_ref().map(ExposeSecret::expose_secret))? {
            Some(key) => Ok(Some((certificate, key))),
            None => Err(format!("`{}` has no key; set `client-key` or `client-key-data`", certificate.field)),
        }
    }

    /// `tokenFile` wins over `token` whenever it can be read.
    fn token(&self) -> Result<Option<String>, String> {
        let inline = self.user.token.as_ref().map(|token| token.expose_secret().trim().to_owned());
        let Some(path) = &self.user.token_file else { return Ok(inline) };
        let problem = match fs::read_to_string(path) {
            Ok(token) if !token.trim().is_empty() => return Ok(Some(token.trim().into())),
            Ok(_) => format!("`tokenFile` {path} is empty"),
            Err(cause) => format!("cannot read `tokenFile` {path}: {cause}"),
        };
        inline.map(Some).ok_or(problem)
    }
}

fn resolve<'a>(folder: &Path, paths: impl IntoIterator<Item = &'a mut String>) {
    for path in paths {
        *path = folder.join(&*path).display().to_string();
    }
}

/// Reads a field that comes in two forms: `FIELD` is a path, and `FIELD-data` is base64.
fn pem(field: &str, path: &Option<String>, data: Option<&str>) -> Result<Option<Pem>, String> {
    if let Some(data) = data {
        let (field, data) = (format!("{field}-data"), String::from_iter(data.split_whitespace()));
        let invalid = |_| format!("`{field}` is not base64; it must hold the PEM file, encoded once more");
        return Ok(Some(Pem { text: BASE64_STANDARD.decode(data).map_err(invalid)?, field }));
    }
    let Some(path) = path else { return Ok(None) };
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
        assert_eq!(entries.server(), "https://127.0.0.1:1");
    }

    #[test]
    fn the_first_file_that_defines_a_name_wins_whole() {
        let first = "users:\n- name: u\n  user: {token: first}\n";
        let second = format!("{CONFIG}users:\n- name: u\n  user: {{token: second, as: other}}\n");
        let user = read(&[("first", Some(first)), ("second", Some(&second))], "e2e").unwrap().user;
        assert_eq!((user.token.unwrap().expose_secret(), user.impersonate), ("first", None));
    }

    #[test]
    fn the_nulls_that_kubectl_writes_are_accepted() {
        let users = "preferences: {}\nusers:\n- name: old\n  user:\n    auth-provider:\n      config: null\n      \
                     name: gcp\n- name: u\n  user:\n    exec:\n      args: null\n      env: null\n      command: aws\n";
        let user = read(&[("config", Some(&format!("{CONFIG}{users}")))], "e2e").unwrap().user;
        assert_eq!(user.exec.unwrap().command.unwrap(), "aws");
    }

    #[test]
    fn a_file_may_be_utf_16_as_powershell_writes_it() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, Vec::from_iter(format!("\u{feff}{CONFIG}").encode_utf16().flat_map(u16::to_le_bytes)))
            .unwrap();
        assert_eq!(Entries::read(&[file.path().into()], "", "e2e").unwrap().server(), "https://127.0.0.1:1");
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
