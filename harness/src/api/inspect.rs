//! Looking into a guarded sandbox: its main process, its logs, its ports and its Kubernetes objects.

use std::net::SocketAddr;
use std::sync::Arc;

use sandbox_harness_core::attempt::commands::request::{Recipient, Request};
use sandbox_harness_core::attempt::jobs::AS_LONG_AS_NEEDED;
use sandbox_harness_core::attempt::sandbox::main_process::{self, LONGEST_LAG};
use sandbox_harness_core::attempt::sandbox::objects;
use sandbox_harness_core::clients::cli::words;
use sandbox_harness_core::util::process::quote_under;
use serde_json::Value;

use super::condition::Condition;
use super::guard::SandboxGuard;
use super::wait::read_log;
use crate::{Error, Output, Phase, Result};

impl SandboxGuard {
    /// What the main process has printed so far, with its status once it has ended.
    ///
    /// Output arrives a moment after it is printed, so wait for [`Condition::line`] or
    /// [`wait_for_exit`](Self::wait_for_exit) first. OpenShell keeps no output of a process that
    /// ended before the sandbox was ready.
    pub async fn main_output(&self) -> Result<Output> {
        let sandbox = Arc::clone(&self.sandbox);
        self.with_cli(move |cli| {
            let record = sandbox.record(cli)?;
            if record.phase.is_terminal() {
                return Ok(main_process::final_output(&sandbox, &record, LONGEST_LAG));
            }
            if record.phase == Phase::Ready && sandbox.attachment().latest().is_none() {
                sandbox.attach()?;
            }
            sandbox.attachment().output()
        })
        .await
    }

    /// The last 2000 lines of `openshell logs`: what the gateway and the supervisor have logged
    /// about this sandbox, including policy denials. With several replicas, it has the lines of each.
    ///
    /// A line takes up to half a second to get there. [`Condition::log`] waits for one.
    pub async fn logs(&self) -> Result<String> {
        let sandbox = Arc::clone(&self.sandbox);
        self.with_cli(move |cli| {
            sandbox.check_name(cli.client.deadline())?;
            read_log(&sandbox, cli)
        })
        .await
    }

    /// Forwards a free local port to `port` in the sandbox, and returns the local address once
    /// something listens there. The forward lasts until the sandbox stops or the test ends.
    pub async fn forward(&self, port: u16) -> Result<SocketAddr> {
        self.wait_until(Condition::port(port)).await?;
        let (sandbox, port) = (Arc::clone(&self.sandbox), port.to_string());
        self.with_cli(move |cli| {
            let arguments = ["forward", "service", &sandbox.name, "--target-port", &port, "--local", "127.0.0.1:0"];
            let request = Request::new(Recipient::CliAbout(Arc::clone(&sandbox)), words(arguments), AS_LONG_AS_NEEDED);
            let (job, _) = request.spawn()?;
            let deadline = cli.client.deadline();
            for () in deadline.ticks().take_while(|()| !cli.client.cancel.is_cancelled()) {
                if let Some(result) = job.result() {
                    request.judge(result.clone()?)?;
                    break;
                }
                if let Some(address) = forwarded_address(&job.output()?.text()) {
                    return Ok(address);
                }
            }
            job.stop();
            let printed = quote_under("it printed", &job.output()?.text());
            Err(deadline.missed(format!("`{}` to name its local address{printed}", job.line)).into())
        })
        .await
    }

    /// The Sandbox resource, as JSON.
    pub async fn resource(&self) -> Result<Value> {
        let sandbox = Arc::clone(&self.sandbox);
        self.with_cli(move |cli| {
            let missing = || Error::Failed(format!("sandbox {} has no Sandbox resource", sandbox.name));
            objects::resource(&sandbox, cli.client.deadline())?.ok_or_else(missing)
        })
        .await
    }

    /// The Pods that the Sandbox resource owns, as JSON. A stopped sandbox has none.
    ///
    /// The Pod of the workload comes first. From 0.1, the supervisor may have a second one.
    pub async fn pods(&self) -> Result<Vec<Value>> {
        let (resource, sandbox) = (self.resource().await?, Arc::clone(&self.sandbox));
        let mut pods = self.with_cli(move |cli| objects::pods(&sandbox, &resource, cli.client.deadline())).await?;
        pods.sort_by_key(|pod| !is_workload(pod));
        Ok(pods)
    }
}

/// The Sandbox controls the Pod of its workload, and only owns that of its supervisor.
fn is_workload(pod: &Value) -> bool {
    pod["metadata"]["ownerReferences"].as_array().into_iter().flatten().any(|owner| owner["controller"] == true)
}

/// The first address of `Forwarding 127.0.0.1:40123 -> 127.0.0.1:80 in sandbox NAME via gRPC`.
fn forwarded_address(printed: &str) -> Option<SocketAddr> {
    let (_, rest) = printed.split_once("Forwarding ")?;
    rest.split_once(" ->")?.0.parse().ok()
}
