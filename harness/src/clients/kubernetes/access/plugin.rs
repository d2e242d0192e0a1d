//! Runs the program that issues a user's credential, under a deadline and no more often than needed.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant, SystemTime};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::kubeconfig::{ClusterEntry, Exec, Pem};
use crate::Output;
use crate::clients::environment::Environment;
use crate::util::deadline::{Deadline, brief};
use crate::util::process::Process;
use crate::util::redact::redact;
use crate::util::tether::Tether;
use crate::util::text::strip_ansi;

/// The cluster's extension that `provideClusterInfo` passes on.
const EXTENSION: &str = "client.authentication.k8s.io/exec";

/// How long a credential is used that had expired when it was issued, as when a clock is wrong.
const USE_IF_EXPIRED: Duration = Duration::from_secs(5);

/// A hung plugin is killed this long before its time is up, and so before the test can exit.
const TIME_TO_KILL: Duration = Duration::from_millis(250);

const LONGEST_PAUSE: Duration = Duration::from_secs(15);

/// What a plugin issued.
#[derive(Clone, PartialEq)]
pub(super) struct Issued {
    pub(super) token: Option<String>,
    pub(super) identity: Option<(Pem, Pem)>,
    expires: Option<SystemTime>,
}

impl Issued {
    pub(super) fn has_expired(&self) -> bool {
        self.expires.is_some_and(|at| at <= SystemTime::now())
    }
}

/// Spaces out the runs of a plugin that fails, or whose credentials the server keeps refusing.
#[derive(Default)]
pub(super) struct Pacing {
    /// Runs since the server last accepted a credential.
    fruitless: u32,
    not_before: Option<Instant>,
}

impl Pacing {
    pub(super) fn may_run(&self) -> bool {
        self.not_before.is_none_or(|at| at <= Instant::now())
    }

    /// The first credential may be replaced at once, as it can have come from the plugin's cache.
    pub(super) fn ran(&mut self, succeeded: bool) {
        let pause = Duration::from_millis(500 << self.fruitless.min(8)).min(LONGEST_PAUSE);
        self.not_before = (self.fruitless > 0 || !succeeded).then(|| Instant::now() + pause);
        self.fruitless += 1;
    }
}

/// How plugins are started. It is fixed when the harness starts.
pub(super) struct Launcher {
    pub(super) environment: Environment,
    pub(super) folder: Option<PathBuf>,
    pub(super) timeout: Duration,
}

impl Launcher {
    /// Runs an `exec` plugin. It never gets a terminal, whatever `interactiveMode` says.
    pub(super) fn issue(&self, exec: &Exec, cluster: &ClusterEntry, authority: Option<&Pem>) -> Result<Issued, String> {
        if exec.command.is_empty() {
            return Err("`exec` has no `command`".into());
        }
        let mut request = json!({ "kind": "ExecCredential", "apiVersion": exec.api_version });
        request["spec"]["interactive"] = false.into();
        if exec.provide_cluster_info {
            request["spec"]["cluster"] = cluster_info(cluster, authority);
        }
        let mut command = self.environment.command(&exec.command);
        command.args(&exec.args).envs(exec.env.iter().map(|variable| (&variable.name, &variable.value)));
        command.env("KUBERNETES_EXEC_INFO", request.to_string());
        let output = self.run(command, &exec.install_hint)?;
        parse(output.stdout()).map_err(|problem| format!("the credential plugin `{}` {problem}", exec.command))
    }

    /// Has kubectl renew the `id-token` of an `oidc` auth provider and write it to the kubeconfig.
    /// A refresh token may work only once, so whoever uses it must also store its successor.
    pub(super) fn renew_with_kubectl(&self, kubeconfigs: &[PathBuf], context: &str) -> Result<(), String> {
        let mut command = self.environment.command("kubectl");
        command.args([&format!("--context={context}"), "get", "--raw=/version"]);
        command.env("KUBECONFIG", std::env::join_paths(kubeconfigs).map_err(|cause| cause.to_string())?);
        self.run(command, "kubectl renews the `id-token` of `auth-provider: oidc`; install it, or use `exec`").map(drop)
    }

    fn run(&self, mut command: Command, install_hint: &str) -> Result<Output, String> {
        let plugin = format!("the credential plugin `{}`", command.get_program().display());
        command.stdin(Stdio::null());
        if let Some(folder) = self.folder.as_ref().filter(|folder| folder.is_dir()) {
            command.current_dir(folder);
        }
        let mut process = Process::spawn(command).map_err(|cause| {
            let hint = strip_ansi(install_hint.trim());
            format!("could not run {plugin}: {cause}\n  {}", hint.replace('\n', "\n  ")).trim_end().to_owned()
        })?;
        let _tether = Tether::new(process.group(), &[]);
        let unreadable = |cause| format!("{plugin} failed: {cause}");
        let deadline = Deadline::after(self.timeout.saturating_sub(TIME_TO_KILL));
        let ended = process.wait(deadline, || false).map_err(unreadable)?;
        let output = process.output().map_err(unreadable)?;
        // Its stdout is never quoted, because that may hold a token.
        let said = last_lines(output.stderr());
        match ended {
            Some(status) if status.success() => Ok(output),
            Some(status) => Err(format!("{plugin} failed ({status}){said}")),
            None => Err(format!("{}{said}", silence(self.timeout))),
        }
    }
}

/// The message for a plugin that has been waited for in vain.
pub(crate) fn silence(waited: Duration) -> String {
    format!("the kubeconfig's credential plugin did not answer within {}", brief(waited))
}

fn last_lines(stderr: &str) -> String {
    let masked = redact(&strip_ansi(stderr));
    let lines: Vec<_> = masked.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    if lines.is_empty() { String::new() } else { format!(": {}", lines[lines.len().saturating_sub(5)..].join("\n  ")) }
}

fn cluster_info(cluster: &ClusterEntry, authority: Option<&Pem>) -> Value {
    let extension = cluster.extensions.iter().find(|extension| extension["name"] == EXTENSION);
    let mut info = json!({
        "server": cluster.server,
        "tls-server-name": cluster.tls_server_name,
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
        "certificate-authority-data": authority.map(|pem| BASE64_STANDARD.encode(&pem.text)),
        "proxy-url": cluster.proxy_url,
        "disable-compression": cluster.disable_compression,
        "config": extension.map(|extension| &extension["extension"]),
    });
    if let Some(fields) = info.as_object_mut() {
        fields.retain(|_, value| !value.is_null() && *value != "" && *value != false);
    }
    info
}

/// Reads an ExecCredential. kubectl decodes it as YAML, but plugins print JSON.
fn parse(stdout: &str) -> Result<Issued, &'static str> {
    let credential: Value = serde_json::from_str(stdout).map_err(|_| "did not print an ExecCredential")?;
    let field = |name: &str| credential["status"][name].as_str().map(str::trim).filter(|text| !text.is_empty());
    let pem = |name: &str| field(name).map(|text| Pem { field: format!("exec: status.{name}"), text: text.into() });
    let identity = match (pem("clientCertificateData"), pem("clientKeyData")) {
        (Some(certificate), Some(key)) => Some((certificate, key)),
        (None, None) if field("token").is_some() => None,
        (None, None) => return Err("printed neither a token nor a certificate"),
        _ => return Err("printed only one of a certificate and its key"),
    };
    let expiry = field("expirationTimestamp").map(str::parse::<k8s_openapi::jiff::Timestamp>).transpose();
    let expiry = expiry.map_err(|_| "printed an expirationTimestamp that is not an RFC 3339 time")?;
    let now = SystemTime::now();
    let expires = expiry.map(SystemTime::from).map(|at| if at > now { at } else { now + USE_IF_EXPIRED });
    Ok(Issued { token: field("token").map(String::from), identity, expires })
}
