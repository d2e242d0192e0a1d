//! Breaking a supervisor's connections to the chart's gateway, from inside the sandbox's Pod.
//!
//! The kernel closes the sockets and sends the gateway a reset. No route is changed, so other sandboxes feel nothing.

use anyhow::{Context, Result, bail};
use sandbox_harness_core::model::object::Object;

use crate::{Helm, RELEASE};

/// Closes each connection to the gateway's Service in the first of `pods` that has any.
pub fn cut<'a>(helm: &Helm, pods: impl IntoIterator<Item = &'a Object>) -> Result<()> {
    let service = helm.kubectl().args(["get", "service", RELEASE, "--output=jsonpath={.spec.clusterIP}"]).run()?;
    let gateway = format!("[{}]", service.trim());
    let mut failure = None;
    for pod in pods {
        let exec = ["exec", "--namespace", pod.namespace.as_deref().unwrap_or_default(), &pod.name, "--"];
        // It prints only the sockets that it has closed.
        let kill = ["ss", "--kill", "--tcp", "--no-header", "state", "established", "dst", &gateway];
        match helm.kubectl().args(exec).args(kill).run() {
            Ok(closed) if !closed.trim().is_empty() => return Ok(()),
            Ok(_) => {}
            Err(error) => failure = Some(error),
        }
    }
    match failure {
        Some(error) => Err(error).context("cutting a session needs the program `ss` in the supervisor's container"),
        None => bail!(
            "`ss --kill` closed no connection to the gateway; it needs a running supervisor, the capability \
             NET_ADMIN, and a kernel with CONFIG_INET_DIAG_DESTROY"
        ),
    }
}
