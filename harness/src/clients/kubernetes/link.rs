//! The connection to one API server, on a runtime of the harness's own.
//!
//! `Drop` may run on a single-threaded runtime that it blocks, or on none, so nothing here uses
//! the caller's.

use std::error::Error as _;
use std::sync::{Arc, LazyLock, mpsc};

use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use kube::client::{AuthError, ConfigExt};
use kube::config::{ExecInteractiveMode, KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use tokio::runtime::Runtime;
use tokio::sync::OnceCell;
use tower::{BoxError, ServiceBuilder};

use crate::clients::environment::Environment;
use crate::util::deadline::{Deadline, brief};
use crate::util::redact::redact;
use crate::{Error, Result};

pub(super) static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder.worker_threads(1).thread_name("sandbox-harness").enable_all().build().expect("a thread can be started")
});

/// A request's failure, before it is told what the request was for.
pub(super) struct Failure {
    pub(super) status: Option<u16>,
    pub(super) cause: String,
}

impl Failure {
    pub(super) fn other(cause: impl ToString) -> Self {
        Self { status: None, cause: cause.to_string() }
    }
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        let last = std::iter::successors(error.source(), |cause| (*cause).source()).last();
        let auth = last.and_then(|cause| cause.downcast_ref::<AuthError>());
        match (&error, auth) {
            (kube::Error::Api(status), _) => Self { status: Some(status.code), cause: status.message.trim().into() },
            // These errors quote the plugin's output, which may be a token.
            (kube::Error::Auth(AuthError::AuthExecRun { cmd, out }), _)
            | (_, Some(AuthError::AuthExecRun { cmd, out })) => {
                let said = String::from_utf8_lossy(&out.stderr);
                Self::other(format!("the credential plugin `{cmd}` failed ({}): {}", out.status, redact(said.trim())))
            }
            (kube::Error::Auth(AuthError::AuthExecParse(_)), _) => {
                Self::other("the credential plugin did not print an ExecCredential")
            }
            _ => Self::other(redact(&last.map_or(error.to_string(), ToString::to_string))),
        }
    }
}

pub(super) struct Link {
    pub(super) context: String,
    pub(super) server: String,
    /// Whether the kubeconfig itself gives the cluster a proxy.
    names_proxy: bool,
    kubeconfig: Kubeconfig,
    client: OnceCell<Client>,
}

impl Link {
    /// Finds `context` in the kubeconfig. Nothing is contacted yet.
    pub(super) fn new(environment: &Environment, variable: &'static str, context: &str) -> Result<Self> {
        let kubeconfig = read_kubeconfig(environment)?;
        let invalid = |problem| Error::Setting { name: variable, problem };
        let found =
            kubeconfig.contexts.iter().find(|named| named.name == context).and_then(|named| named.context.as_ref());
        let cluster = &found
            .ok_or_else(|| {
                let names: Vec<_> = kubeconfig.contexts.iter().map(|named| named.name.as_str()).collect();
                let known = if names.is_empty() { "none".into() } else { names.join(", ") };
                invalid(format!("the kubeconfig has no context `{context}`; it has {known}"))
            })?
            .cluster;
        let (server, names_proxy) = (kubeconfig.clusters.iter().find(|named| named.name == *cluster))
            .and_then(|named| named.cluster.as_ref())
            .and_then(|found| Some((found.server.clone()?, found.proxy_url.is_some())))
            .ok_or_else(|| {
                invalid(format!("context `{context}` names the cluster `{cluster}`, which has no server"))
            })?;
        Ok(Self { context: context.into(), server, names_proxy, kubeconfig, client: OnceCell::new() })
    }

    pub(super) async fn client(&self) -> Result<Client, Failure> {
        let connect = || async {
            let options = KubeConfigOptions { context: Some(self.context.clone()), ..KubeConfigOptions::default() };
            let mut config =
                Config::from_custom_kubeconfig(self.kubeconfig.clone(), &options).await.map_err(Failure::other)?;
            // As kubectl does, reach this machine without the proxy that the environment names.
            let is_local = matches!(config.cluster_url.host(), Some("127.0.0.1" | "localhost" | "[::1]"));
            config.proxy_url.take_if(|_| is_local && !self.names_proxy);
            // kube's own retries last for minutes.
            config.default_retry = false;
            if let Some(plugin) = &mut config.auth_info.exec {
                // Otherwise the plugin inherits the test's stdin and stderr.
                plugin.interactive_mode = Some(ExecInteractiveMode::Never);
            }
            // This runs the credential plugin, which may never return.
            Ok(tokio::task::spawn_blocking(|| build_client(config)).await.map_err(Failure::other)??)
        };
        self.client.get_or_try_init(connect).await.cloned()
    }

    /// Runs `job` to its end or to the deadline, blocking the caller.
    pub(super) fn block<T, F>(
        self: &Arc<Self>,
        deadline: Deadline,
        job: impl FnOnce(Client) -> F + Send + 'static,
    ) -> Result<T, Failure>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, Failure>> + Send,
    {
        let (sender, receiver) = mpsc::channel();
        let link = Arc::clone(self);
        let task = RUNTIME.spawn(async move { sender.send(async { job(link.client().await?).await }.await).is_ok() });
        receiver.recv_timeout(deadline.remaining()).unwrap_or_else(|_| {
            task.abort();
            let silent =
                if self.client.initialized() { "the API server" } else { "the kubeconfig's credential plugin" };
            Err(Failure::other(format!("{silent} did not answer within {}", brief(deadline.budget()))))
        })
    }
}

/// kube's own client leaves Nagle's algorithm on, which costs the first request on each connection
/// 40 ms. Behind a proxy it is used all the same, for its tunnels.
fn build_client(config: Config) -> kube::Result<Client> {
    if config.proxy_url.is_some() {
        return config.try_into();
    }
    let mut connector = HttpConnector::new();
    connector.enforce_http(false);
    connector.set_nodelay(true);
    connector.set_connect_timeout(config.connect_timeout);
    let http = hyper_util::client::legacy::Client::builder(TokioExecutor::new());
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(http.build(config.rustls_https_connector_with_connector(connector)?));
    Ok(Client::new(service, config.default_namespace))
}

/// Merges the files of `KUBECONFIG` as kubectl does, which skips those that do not exist.
fn read_kubeconfig(environment: &Environment) -> Result<Kubeconfig> {
    let (name, paths) = ("KUBECONFIG", environment.kubeconfigs());
    if !paths.iter().any(|path| path.exists()) {
        let tried: Vec<_> = paths.iter().map(|path| path.display().to_string()).collect();
        return Err(Error::Setting { name, problem: format!("there is no kubeconfig at {}", tried.join(" or ")) });
    }
    paths.iter().filter(|path| path.exists()).try_fold(Kubeconfig::default(), |merged, path| {
        Kubeconfig::read_from(path).and_then(|next| merged.merge(next)).map_err(|cause| {
            // Further lines quote the file, tokens and all.
            let cause = redact(cause.to_string().lines().next().unwrap_or_default());
            Error::Setting { name, problem: format!("cannot use {}: {cause}", path.display()) }
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const CONFIG: &str = "contexts:\n- name: e2e\n  context: {cluster: c, user: u}\n\
                          clusters:\n- name: c\n  cluster: {server: 'https://127.0.0.1:1'}\n";

    fn link(files: &[(&str, Option<&str>)], context: &str) -> Result<Link> {
        let folder = tempfile::tempdir().unwrap();
        let paths = files.iter().map(|(name, text)| {
            let path = folder.path().join(name);
            text.inspect(|text| std::fs::write(&path, text).unwrap());
            path.display().to_string()
        });
        let mut environment = Environment::default();
        environment.set("KUBECONFIG", paths.collect::<Vec<_>>().join(": ") + ":");
        Link::new(&environment, "OPENSHELL_E2E_KUBE_CONTEXT", context)
    }

    #[test]
    fn a_list_may_hold_missing_empty_and_crlf_files() {
        let crlf = CONFIG.replace('\n', "\r\n");
        let link = link(&[("missing", None), ("empty", Some("")), ("windows", Some(&crlf))], "e2e").unwrap();
        assert_eq!(link.server, "https://127.0.0.1:1");
    }

    #[test]
    fn an_unknown_context_lists_the_known_ones() {
        assert_eq!(
            link(&[("config", Some(CONFIG))], "prod").err().unwrap().to_string(),
            "OPENSHELL_E2E_KUBE_CONTEXT: the kubeconfig has no context `prod`; it has e2e"
        );
    }

    #[test]
    fn a_broken_file_is_not_quoted() {
        let broken = "users:\n- name: u\n  user:\n    client-key-data: aHVudGVyMg==\n   oops: [\n";
        let error = link(&[("config", Some(broken))], "e2e").err().unwrap().to_string();
        assert!(error.starts_with("KUBECONFIG: cannot use ") && !error.contains("aHVudGVyMg"), "{error}");
    }
}
