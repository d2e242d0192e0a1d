//! A user's machine: a kubeconfig that points at a front, and the files beside it.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Stdio;

use sandbox_harness_core::clients::environment::Environment;
use sandbox_harness_core::clients::kubernetes::Cluster;
use sandbox_harness_core::clients::settings::Settings;
use serde_json::{Value, json};

use super::front::Front;
use super::pki::Pki;
use crate::support::World;

/// The name that the local lane's context has too.
const CONTEXT: &str = "sandbox-e2e-local";

pub struct User {
    pub pki: Pki,
    pub front: Front,
    pub environment: Environment,
}

impl User {
    /// The kubeconfig starts with `token: first`.
    pub fn new(world: Option<&World>) -> Self {
        let pki = Pki::new();
        let mut environment = Environment::default();
        for name in ["OPENSHELL_E2E_KUBE_CONTEXT_ACTIVE", "HTTPS_PROXY", "https_proxy", "NO_PROXY", "no_proxy"] {
            environment.unset(name);
        }
        environment.set("KUBECONFIG", pki.path("kubeconfig"));
        environment.set("OPENSHELL_E2E_KUBE_CONTEXT", CONTEXT);
        let user = Self { front: Front::new(&pki, world), pki, environment };
        user.log_in(json!({ "token": "first" }));
        user
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.pki.path("kubeconfig")
    }

    pub fn log_in(&self, user: Value) {
        self.configure(&json!({}), &user);
    }

    /// Rewrites the kubeconfig. The fields of `changes` replace those of a cluster that trusts the front.
    pub fn configure(&self, changes: &Value, user: &Value) {
        let mut cluster = json!({ "server": self.front.url(), "certificate-authority": "ca.crt" });
        cluster.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": CONTEXT,
            "clusters": [{ "name": "c", "cluster": cluster }],
            "users": [{ "name": "u", "user": user }],
            "contexts": [{ "name": CONTEXT, "context": { "cluster": "c", "user": "u" } }],
        });
        self.pki.write("kubeconfig", config);
    }

    /// A user whose plugin is this shell script. `issue STATUS` prints an ExecCredential, and `$RUN`
    /// counts the runs from 1.
    pub fn plugin(&self, name: &str, script: &str) -> Value {
        let version = "client.authentication.k8s.io/v1";
        let prelude = format!(
            r#"#!/bin/sh
            cd "$(dirname "$0")"; echo >> {name}.runs; RUN=$(($(wc -l < {name}.runs)))
            issue() {{ printf '{{"apiVersion": "{version}", "kind": "ExecCredential", "status": %s}}' "$1"; }}"#
        );
        let path = self.pki.write(name, format!("{prelude}\n{script}\n"));
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
        json!({ "exec": { "apiVersion": version, "command": format!("./{name}"), "interactiveMode": "IfAvailable" } })
    }

    pub fn runs_of(&self, plugin: &str) -> usize {
        self.pki.read(&format!("{plugin}.runs")).lines().count()
    }

    /// The harness's view of the cluster, with so much time for a call.
    pub fn cluster(&self, patience: &str) -> sandbox_harness::Result<Cluster> {
        let mut environment = self.environment.clone();
        environment.set("SANDBOX_E2E_DELETE_TIMEOUT", patience);
        Ok(Cluster::new(&Settings::read(environment)?)?.unwrap())
    }

    /// The control: kubectl's complaint, if it cannot read `path`.
    pub fn kubectl(&self, path: &str) -> Result<(), String> {
        let mut kubectl = self.environment.command("kubectl");
        let output = kubectl.args(["get", "--raw", path]).stdin(Stdio::null()).output().unwrap();
        if output.status.success() { Ok(()) } else { Err(String::from_utf8_lossy(&output.stderr).into()) }
    }

    /// `error` without what differs from one run to the next.
    pub fn tidy(&self, error: &sandbox_harness::Error) -> String {
        let text = error.to_string().replace(&format!(" (context {CONTEXT})"), "");
        text.replace(self.pki.path("").to_str().unwrap(), "").replace(&self.front.port.to_string(), "PORT")
    }
}
