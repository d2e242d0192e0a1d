//! Runs the program that issues a user's credential, under a deadline and no more often than needed.
//!
//! kube runs a plugin three times for each client, with the test's stdin and no deadline. It quotes
//! the plugin's stdout in errors, and does not run it again when the server refuses a credential.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant, SystemTime};

use kube::config::{Cluster, ExecAuthCluster, ExecConfig};
use serde_json::{Value, json};

use super::kubeconfig::{Credential, Pem};
use crate::Output;
use crate::clients::environment::Environment;
use crate::util::deadline::{Deadline, brief};
use crate::util::notices::RunningCall;
use crate::util::process::Process;
use crate::util::redact::redact;
use crate::util::text::strip_ansi;

/// How long a credential is used that had expired when it was issued, as when a clock is wrong.
const USE_IF_EXPIRED: Duration = Duration::from_secs(5);

/// A hung plugin is killed this long before its time is up, and so before the test can exit.
const TIME_TO_KILL: Duration = Duration::from_millis(250);

const LONGEST_PAUSE: Duration = Duration::from_secs(15);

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
    pub(super) fn issue(
        &self,
        exec: &ExecConfig,
        cluster: &Cluster,
        authority: Option<&Pem>,
    ) -> Result<Credential, String> {
        let program = exec.command.as_ref().ok_or("`exec` has no `command`")?;
        let mut request = json!({ "kind": "ExecCredential", "apiVersion": exec.api_version });
        request["spec"]["interactive"] = false.into();
        if exec.provide_cluster_info {
            request["spec"]["cluster"] = cluster_info(cluster, authority)?;
        }
        let mut command = self.environment.command(program);
        command.args(exec.args.iter().flatten());
        command.envs(
            exec.env
                .iter()
                .flatten()
                .filter_map(|variable| Some((variable.get("name")?, variable.get("value").map_or("", String::as_str)))),
        );
        command.env("KUBERNETES_EXEC_INFO", request.to_string());
        let output = self.run(command, exec.install_hint.as_deref().unwrap_or_default())?;
        parse(output.stdout()).map_err(|problem| format!("the credential plugin `{program}` {problem}"))
    }

    /// Has kubectl renew the `id-token` of an `oidc` auth provider and write it to the kubeconfig.
    /// A refresh token may work only once, so whoever uses it must also store its successor, and kube does not.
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
        let _running = RunningCall::new(process.group(), None);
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

/// kube's account of the cluster, with the authority that has been read already, and the one field that it lacks.
fn cluster_info(cluster: &Cluster, authority: Option<&Pem>) -> Result<Value, String> {
    let rest = Cluster { certificate_authority: None, certificate_authority_data: None, ..cluster.clone() };
    let info = ExecAuthCluster::try_from(&rest).map_err(|cause| cause.to_string())?;
    let mut info = json!(ExecAuthCluster { certificate_authority_data: authority.map(|pem| pem.text.clone()), ..info });
    if cluster.disable_compression == Some(true) {
        info["disable-compression"] = true.into();
    }
    Ok(info)
}

/// Reads an ExecCredential. kubectl decodes it as YAML, but plugins print JSON.
fn parse(stdout: &str) -> Result<Credential, &'static str> {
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
    Ok(Credential { field: Some("exec"), token: field("token").map(String::from), identity, expires })
}
