//! From a kubeconfig context to connections with a current credential.
//!
//! The files and the server are fixed when the harness starts. Everything else is read again when a
//! file changes or the server refuses the credential, because a long run outlives a short token.

mod files;
mod headers;
mod kubeconfig;
mod plugin;
mod route;
mod session;
mod tls;

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use http::Uri;

use self::kubeconfig::{AuthProvider, Entries, Exec, Material, UserEntry};
pub(super) use self::plugin::silence as plugin_silence;
use self::plugin::{Issued, Launcher, Pacing};
pub(super) use self::session::Session;
pub(super) use self::tls::advice as tls_advice;
use crate::clients::environment::Environment;
use crate::{Error, Result};

/// A context of the kubeconfig, and the session that it currently gives.
pub(super) struct Access {
    kubeconfigs: Vec<PathBuf>,
    variable: &'static str,
    context: String,
    server: Uri,
    launcher: Launcher,

    entries: Entries,
    /// The state of the files when they were last read. Empty until the first request.
    stamps: Vec<Option<Stamp>>,
    material: Result<Material, String>,
    /// The outcome of the plugin's last run, while it is of use.
    issued: Option<Result<Issued, String>>,
    pacing: Pacing,
    /// The session, with what it was made from.
    session: Option<(Entries, Material, Arc<Session>)>,
    /// Whether the server has refused the credential since the plugin last ran.
    refused: bool,
}

/// A file's inode, size and time of change.
type Stamp = (u64, u64, SystemTime);

impl Access {
    /// Finds `context`, which `variable` named. No plugin runs yet, and nothing is contacted.
    pub(super) fn new(
        environment: &Environment,
        variable: &'static str,
        context: &str,
        plugin_timeout: Duration,
    ) -> Result<Self> {
        let kubeconfigs = environment.kubeconfigs();
        let entries = Entries::read(&kubeconfigs, variable, context)?;
        let server = route::server_url(&entries.cluster.server).map_err(|problem| Error::Setting {
            name: "KUBECONFIG",
            problem: format!("context `{context}`: {problem}"),
        })?;
        let folder = std::env::current_dir().ok();
        Ok(Self {
            launcher: Launcher { environment: environment.clone(), folder, timeout: plugin_timeout },
            context: context.into(),
            stamps: Vec::new(),
            material: entries.material(),
            issued: None,
            pacing: Pacing::default(),
            session: None,
            refused: false,
            kubeconfigs,
            variable,
            server,
            entries,
        })
    }

    /// The server's URL, as the kubeconfig spells it.
    pub(super) fn server(&self) -> &str {
        &self.entries.cluster.server
    }

    /// Whether getting a session may involve another program.
    pub(super) fn has_plugin(&self) -> bool {
        self.entries.user.exec.is_some() || self.entries.user.auth_provider.is_some()
    }

    /// The session to use now. This may run a credential plugin, and so may block.
    pub(super) fn session(&mut self) -> Result<Arc<Session>, String> {
        let mut newly_refused = false;
        if let Some((_, _, session)) = &self.session {
            if session.take_accepted() {
                (self.pacing, self.refused) = (Pacing::default(), false);
            }
            newly_refused = session.take_refused();
        }
        self.refused |= newly_refused;
        if newly_refused || self.stamps != self.stamp_files() {
            self.read_again();
        }
        let (material, credential) = self.credential()?;
        if let Some((entries, made_from, session)) = &self.session
            && (entries, made_from) == (&self.entries, &material)
            && !session.has_stalled()
        {
            return Ok(Arc::clone(session));
        }
        let session = Session::open(&self.server, &self.entries, &material, credential, &self.launcher.environment)?;
        let session = Arc::new(session);
        self.session = Some((self.entries.clone(), material, Arc::clone(&session)));
        Ok(session)
    }

    /// A session that trusts the server and reaches it the same way, but as nobody.
    pub(super) fn anonymous_session(&self) -> Result<Session, String> {
        let entries = Entries { cluster: self.entries.cluster.clone(), user: UserEntry::default() };
        let material = Material { authority: entries.authority()?, ..Material::default() };
        Session::open(&self.server, &entries, &material, None, &self.launcher.environment)
    }

    fn stamp_files(&self) -> Vec<Option<Stamp>> {
        let stamp = |path: PathBuf| {
            let file = path.metadata().ok().filter(|file| file.is_file())?;
            Some((file.ino(), file.len(), file.modified().ok()?))
        };
        self.kubeconfigs.iter().cloned().chain(self.entries.files()).map(stamp).collect()
    }

    /// Keeps what it has if a file is gone or half written. It also does if the context now names
    /// another server: that one's credential must not go to ours, and our sandboxes are not there.
    fn read_again(&mut self) {
        self.stamps = self.stamp_files();
        // A pipe, as in `KUBECONFIG=<(...)`, can be read only once.
        if self.kubeconfigs.iter().all(|path| path.is_file() || !path.exists())
            && let Ok(entries) = Entries::read(&self.kubeconfigs, self.variable, &self.context)
            && entries.cluster.server == self.entries.cluster.server
        {
            if entries.user.exec != self.entries.user.exec {
                (self.issued, self.pacing) = (None, Pacing::default());
            }
            self.entries = entries;
        }
        let material = self.entries.material();
        if material.is_ok() || self.material.is_err() {
            self.material = material;
        }
    }

    /// The credential that kubectl would use, and the field that it comes from. A token, a password
    /// or a certificate in the kubeconfig wins over a plugin.
    fn credential(&mut self) -> Result<(Material, Option<&'static str>), String> {
        if self.server.scheme_str() == Some("http") {
            return Ok((Material::default(), None));
        }
        let (mut material, user) = (self.material.clone()?, self.entries.user.clone());
        let field = if material.token.is_some() {
            "token"
        } else if !user.username.is_empty() {
            "password"
        } else if let Some(provider) = &user.auth_provider {
            material.token = Some(self.id_token(provider)?);
            "auth-provider"
        } else if material.identity.is_some() {
            "client-certificate"
        } else if let Some(exec) = &user.exec {
            let issued = self.issue(exec, &material)?;
            (material.token, material.identity) = (issued.token, issued.identity);
            "exec"
        } else {
            return Ok((material, None));
        };
        Ok((material, Some(field)))
    }

    fn issue(&mut self, exec: &Exec, material: &Material) -> Result<Issued, String> {
        let is_good = matches!(&self.issued, Some(Ok(issued)) if !issued.has_expired()) && !self.refused;
        if let Some(last) = self.issued.as_ref().filter(|_| is_good || !self.pacing.may_run()) {
            return last.clone();
        }
        let issued = self.launcher.issue(exec, &self.entries.cluster, material.authority.as_ref());
        self.pacing.ran(issued.is_ok());
        self.forget_refusal();
        self.issued.insert(issued).clone()
    }

    fn id_token(&mut self, provider: &AuthProvider) -> Result<String, String> {
        let way_out = match provider.name.as_str() {
            "oidc" => None,
            "gcp" => Some("install gke-gcloud-auth-plugin and run `gcloud container clusters get-credentials`"),
            "azure" => Some("install kubelogin and run `kubelogin convert-kubeconfig`"),
            _ => Some("use an `exec` plugin"),
        };
        if let Some(way_out) = way_out {
            return Err(format!(
                "`auth-provider: {}` is no longer supported, by kubectl either; {way_out}",
                provider.name
            ));
        }
        let stored = |entries: &Entries| {
            entries.user.auth_provider.as_ref()?.config.get("id-token").filter(|token| !token.is_empty()).cloned()
        };
        let token = stored(&self.entries);
        let in_use = self.session.as_ref().and_then(|(_, material, _)| material.token.as_ref());
        if (token.is_none() || self.refused && token.as_ref() == in_use) && self.pacing.may_run() {
            let renewed = self.launcher.renew_with_kubectl(&self.kubeconfigs, &self.context);
            self.pacing.ran(renewed.is_ok());
            self.forget_refusal();
            self.read_again();
            // Another test's kubectl may have won the race to renew it.
            if stored(&self.entries) == token {
                renewed?;
            }
        }
        stored(&self.entries).ok_or_else(|| "`auth-provider: oidc` has no `id-token`; log in again".into())
    }

    /// Refusals that arrived while the plugin ran were of the credential before.
    fn forget_refusal(&mut self) {
        self.refused = false;
        if let Some((_, _, session)) = &self.session {
            session.take_refused();
        }
    }
}
