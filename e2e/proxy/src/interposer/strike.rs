//! What each fault does to the request that it strikes.

use std::io;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Context;
use bytes::Bytes;
use http::{Request, Response, header};
use http_body_util::BodyExt;
use sandbox_harness_core::model::faults::protocol::SandboxKey;
use sandbox_harness_core::model::faults::{Fault, Point};
use sandbox_harness_core::model::fields::decode;
use sandbox_harness_core::model::object::Object;
use sandbox_harness_core::model::sandbox::Sandbox;
use sandbox_harness_core::model::timeline::What;
use sandbox_harness_core::util::clock;
use sandbox_harness_core::util::deadline::Deadline;
use sandbox_harness_core::util::threads::lock;
use serde_json::json;
use tokio::sync::oneshot;

use super::placed::Strike;
use super::request::ApiRequest;
use super::{Body, Interposer, full};

/// Lets a write's watch event arrive before the gateway learns of a lost reply or a conflict. Otherwise
/// the result would depend on which of the two is faster.
const PAUSE_FOR_EVENT: Duration = Duration::from_secs(1);

/// Lets a supervisor, which first waits for a second, connect again before the request goes on.
const PAUSE_FOR_SESSION: Duration = Duration::from_secs(3);

/// How long a request waits for the controller to notice an eviction, or for its caller to go away.
/// Clients give up after about 30 s.
const LONGEST_REACTION: Duration = Duration::from_secs(20);

/// How long a request is held for a kill that never comes.
const LONGEST_WAIT_FOR_KILL: Duration = Duration::from_secs(120);

/// A request for a resource.
pub struct Exchange {
    pub interposer: Arc<Interposer>,
    /// The one that it names, if any.
    pub sandbox: Option<SandboxKey>,
    pub replica: Option<usize>,
    pub about: ApiRequest,
    pub request: Request<Bytes>,
    pub received: SystemTime,
    /// It is closed once the gateway has given up on the request.
    pub gateway: oneshot::Sender<()>,
}

impl Exchange {
    /// The gateway's answer. An error closes its connection.
    pub async fn answer(self) -> io::Result<Response<Body>> {
        let awaited_kill =
            self.sandbox.as_ref().and_then(|sandbox| self.interposer.faults().awaited_kill(sandbox, self.replica));
        if let Some(kill) = awaited_kill {
            self.record(None);
            return self.interposer.hold_for_kill(kill).await;
        }
        let point = if self.sandbox.is_some() { Point::request } else { Point::pass };
        let Some(mut strike) =
            self.interposer.reach(self.sandbox.as_ref(), &point(self.about.verb, &self.about.resource), self.replica)
        else {
            return self.forward().await;
        };
        match strike.fault {
            Fault::LoseRequest => {
                self.record(None);
                Err(io::ErrorKind::ConnectionAborted.into())
            }
            Fault::LoseReply => {
                drop(self.forward().await);
                strike.hold(PAUSE_FOR_EVENT).await;
                Err(io::ErrorKind::ConnectionAborted.into())
            }
            Fault::Refuse(status) => {
                self.record(Some(status));
                refusal(status)
            }
            Fault::Delay(delay) => {
                strike.hold(delay).await;
                self.forward().await
            }
            Fault::LateReply(delay) => {
                let (head, body) = self.forward().await?.into_parts();
                let body = body.collect().await?.to_bytes();
                strike.hold(delay).await;
                Ok(Response::from_parts(head, full(body)))
            }
            Fault::LateRequest(delay) => {
                tokio::spawn(async move {
                    strike.hold(delay).await;
                    Self { received: clock::now(), ..self }.forward().await.map(drop)
                });
                Err(io::ErrorKind::ConnectionAborted.into())
            }
            Fault::KillBefore => {
                self.record(None);
                self.interposer.hold_for_kill(strike).await
            }
            Fault::KillAfter => {
                let interposer = Arc::clone(&self.interposer);
                drop(self.forward().await);
                interposer.hold_for_kill(strike).await
            }
            Fault::Conflict | Fault::Evict => {
                self.interfere(strike.fault, strike.sandboxes.clone()).await;
                strike.hold(PAUSE_FOR_EVENT).await;
                self.forward().await
            }
            Fault::CutSession => {
                self.interfere(strike.fault, strike.sandboxes.clone()).await;
                strike.hold(PAUSE_FOR_SESSION).await;
                self.forward().await
            }
            Fault::HangUp => {
                strike.hold(LONGEST_REACTION).await;
                // An API server abandons the request of a client that has gone.
                if self.gateway.is_closed() {
                    self.record(None);
                    return Err(io::ErrorKind::ConnectionAborted.into());
                }
                self.forward().await
            }
            _ => self.forward().await,
        }
    }

    /// Acts as another client of the cluster.
    async fn interfere(&self, fault: Fault, sandboxes: Vec<SandboxKey>) {
        let (interposer, path) = (Arc::clone(&self.interposer), self.about.path.clone());
        let act = move || {
            for sandbox in &sandboxes {
                let acted = match fault {
                    Fault::Evict => interposer.evict(sandbox),
                    Fault::CutSession => interposer.cut_session(sandbox),
                    _ => interposer.actions.annotate(&path),
                };
                acted.unwrap_or_else(|error| interposer.note_failure(sandbox, fault, &error));
            }
        };
        let _ = tokio::task::spawn_blocking(act).await;
    }

    async fn forward(self) -> io::Result<Response<Body>> {
        let response = self.interposer.forward(self.request.clone()).await;
        self.record(response.as_ref().ok().map(|response| response.status().as_u16()));
        response
    }

    /// Only these fields are kept, so no header and no body can reach the evidence.
    fn record(&self, status: Option<u16>) {
        let ApiRequest { verb, resource, .. } = &self.about;
        let suspends = resource == "sandboxes"
            && matches!(*verb, "patch" | "update")
            && serde_json::from_slice(self.request.body()).is_ok_and(|body| decode::<Sandbox>(&body).asks_to_suspend());
        let what = What::Request { verb: verb.to_string(), resource: resource.clone(), status, suspends };
        self.interposer.log.append(self.sandbox.as_ref(), self.replica, self.received, what);
    }
}

impl Interposer {
    /// Evicts, and waits until the controller has reacted. Otherwise the result would depend on
    /// whether that comes before the request or after it.
    fn evict(&self, sandbox: &SandboxKey) -> anyhow::Result<()> {
        let current = || lock(&self.directory).resource(sandbox);
        let Some(before) = current() else { return Ok(()) };
        if self.actions.evict(&before)? {
            let has_changed = |now: Object| now.resource_version != before.resource_version;
            Deadline::after(LONGEST_REACTION).ticks().any(|()| current().is_some_and(has_changed));
        }
        Ok(())
    }

    fn cut_session(&self, sandbox: &SandboxKey) -> anyhow::Result<()> {
        let resource = lock(&self.directory).resource(sandbox).context("the sandbox has no supervisor yet")?;
        self.actions.cut_session(&resource)
    }

    async fn hold_for_kill(self: Arc<Self>, mut strike: Strike) -> io::Result<Response<Body>> {
        if !strike.shared {
            self.faults().note_kill();
            let replica = strike.point.replica();
            tokio::task::spawn_blocking(move || self.actions.kill_gateway(replica));
        }
        strike.hold(LONGEST_WAIT_FOR_KILL).await;
        Err(io::ErrorKind::ConnectionAborted.into())
    }
}

/// What an overloaded API server answers.
fn refusal(code: u16) -> io::Result<Response<Body>> {
    let reason = match code {
        429 => "TooManyRequests",
        503 => "ServiceUnavailable",
        504 => "Timeout",
        _ => "InternalError",
    };
    let status = json!({
        "apiVersion": "v1", "kind": "Status", "metadata": {}, "status": "Failure",
        "code": code, "reason": reason, "message": "refused by a fault that sandbox-e2e placed",
    });
    let response = Response::builder().status(code).header(header::CONTENT_TYPE, "application/json");
    response.body(full(status.to_string())).map_err(io::Error::other)
}
