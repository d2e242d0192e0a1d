//! From a kubeconfig context to connections with a current credential.
//!
//! kube's types describe the kubeconfig, and kube's layers give a request its URL and its headers.
//! Each file here says what kube lacks for the rest. This one reads the kubeconfig again when a file
//! changes or the server refuses the credential: kube reads it once, and a long run outlives a short token.

mod files;
mod impersonation;
mod kubeconfig;
mod plugin;
mod route;
mod session;
mod tls;

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use http::Uri;
use kube::config::{AuthInfo, ExecConfig};

use self::kubeconfig::{Credential, Entries, Material, Pem};
pub(super) use self::plugin::silence as plugin_silence;
use self::plugin::{Launcher, Pacing};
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
    /// The state of the files when they were last read.
    stamps: Vec<Option<Stamp>>,
    material: Result<Material, String>,
    /// The outcome of the plugin's last run.
    issued: Option<Result<Credential, String>>,
    pacing: Pacing,
    session: Option<(Credential, Arc<Session>)>,
    /// The credential that the server has refused since the plugin last ran.
    refused: Option<Credential>,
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
        let server = route::server_url(entries.server())
            .map_err(|problem| Error::setting("KUBECONFIG", format!("context `{context}`: {problem}")))?;
        let folder = std::env::current_dir().ok();
        Ok(Self {
            launcher: Launcher { environment: environment.clone(), folder, timeout: plugin_timeout },
            context: context.into(),
            stamps: Vec::new(),
            material: entries.material(),
            issued: None,
            pacing: Pacing::default(),
            session: None,
            refused: None,
            kubeconfigs,
            variable,
            server,
            entries,
        })
    }

    /// The server's URL, as the kubeconfig spells it.
    pub(super) fn server(&self) -> &str {
        self.entries.server()
    }

    /// Whether getting a session may involve another program.
    pub(super) fn has_plugin(&self) -> bool {
        self.entries.user.exec.is_some() || self.entries.user.auth_provider.is_some()
    }

    /// The session to use now. This may run a credential plugin, and so may block.
    pub(super) fn session(&mut self) -> Result<Arc<Session>, String> {
        if let Some((credential, session)) = &self.session {
            if session.accepted.load(Relaxed) {
                (self.pacing, self.refused) = (Pacing::default(), None);
            }
            if session.refused.load(Relaxed) {
                self.refused = Some(credential.clone());
            } else if !session.stalled.load(Relaxed) && !credential.has_expired() && self.stamps == self.stamp_files() {
                return Ok(Arc::clone(session));
            }
        }
        self.session = None;
        self.read_again();
        // Like kubectl, never send a credential in clear text.
        let material = if self.server.scheme_str() == Some("http") { Material::default() } else { self.log_in()? };
        let session = Arc::new(Session::open(&self.server, &self.entries, &material, &self.launcher.environment)?);
        self.session = Some((material.credential, Arc::clone(&session)));
        Ok(session)
    }

    /// A session that trusts the server and reaches it the same way, but as nobody.
    pub(super) fn anonymous_session(&self) -> Result<Session, String> {
        let entries = Entries { cluster: self.entries.cluster.clone(), user: AuthInfo::default() };
        Session::open(&self.server, &entries, &entries.material()?, &self.launcher.environment)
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
            && entries.server() == self.entries.server()
        {
            if !entries.has_same_plugin(&self.entries) {
                (self.issued, self.pacing) = (None, Pacing::default());
            }
            self.entries = entries;
        }
        let material = self.entries.material();
        if material.is_ok() || self.material.is_err() {
            self.material = material;
        }
    }

    /// The material, with the credential that kubectl would use. One in the kubeconfig wins over a plugin.
    fn log_in(&mut self) -> Result<Material, String> {
        let Material { authority, mut credential } = self.material.clone()?;
        if credential.field == Some("auth-provider") {
            credential.token = Some(self.renewed_id_token()?);
        } else if let (None, Some(exec)) = (credential.field, self.entries.user.exec.clone()) {
            credential = self.issue(&exec, authority.as_ref())?;
        }
        Ok(Material { authority, credential })
    }

    fn issue(&mut self, exec: &ExecConfig, authority: Option<&Pem>) -> Result<Credential, String> {
        let is_good = |issued: &Credential| !issued.has_expired() && self.refused.as_ref() != Some(issued);
        if let Some(last) = &self.issued
            && (last.as_ref().is_ok_and(is_good) || !self.pacing.may_run())
        {
            return last.clone();
        }
        let issued = self.launcher.issue(exec, &self.entries.cluster, authority);
        self.pacing.ran(issued.is_ok());
        self.refused = None;
        self.issued.insert(issued).clone()
    }

    fn renewed_id_token(&mut self) -> Result<String, String> {
        let token = self.entries.id_token()?;
        let is_refused = self.refused.as_ref().is_some_and(|refused| refused.token == token);
        if (token.is_none() || is_refused) && self.pacing.may_run() {
            let renewed = self.launcher.renew_with_kubectl(&self.kubeconfigs, &self.context);
            self.pacing.ran(renewed.is_ok());
            self.refused = None;
            self.read_again();
            // Another test's kubectl may have won the race to renew it.
            if self.entries.id_token()? == token {
                renewed?;
            }
        }
        self.entries.id_token()?.ok_or_else(|| "`auth-provider: oidc` has no `id-token`; log in again".into())
    }
}
