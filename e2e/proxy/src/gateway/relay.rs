//! Passes the calls of one HTTP/2 connection on, and shows them to the witness.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use http::uri::Authority;
use http::{Request, Response, Uri};
use hyper::body::Incoming;
use hyper::client::conn::http2::SendRequest;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use sandbox_harness_core::attempt::proxied::Answer;
use sandbox_harness_core::model::item::{Item, Noun};
use sandbox_harness_core::model::timeline::Verb;
use tokio::sync::{Notify, oneshot};

use super::Peer;
use super::body::{Relayed, Report};
use super::methods::{Effect, Method};
use super::tls::OWN_NAMES;
use crate::port::{RUNTIME, Stream};

/// How much of one call, and of one connection, may be on its way. These bound the proxy's memory.
const CALL_WINDOW: u32 = 2 << 20;
const CONNECTION_WINDOW: u32 = 16 << 20;
const MOST_HEADER_BYTES: u32 = 1 << 20;
/// How long the caller has to take what the gateway sent before it closed the connection.
const LAST_ANSWERS: Duration = Duration::from_secs(30);
const CLOSE_LAG: Duration = Duration::from_millis(50);
const FAILED_PRECONDITION: i32 = 9;

/// Whoever is told of the calls.
pub trait Witness: Send + Sync {
    /// Finds out who is at the other end of a new connection. It may block.
    fn identify(&self, peer: Peer) -> Arc<dyn Caller>;
}

/// The witness's side of one connection.
pub trait Caller: Send + Sync {
    /// Notes the start of a call. It must not block.
    fn called(&self, method: &str, verb: Verb, sandbox: Option<String>) -> Report;

    /// Carries a call that creates or deletes through, on a thread of its own. After an error the caller is refused.
    fn oversee(&self, call: &mut HeldCall) -> Result<()>;
}

/// A call that goes on only when the witness says so. It then runs to its end, even if its caller has gone.
pub struct HeldCall {
    pub effect: Effect,
    /// What it creates or deletes.
    pub subjects: Vec<Item>,
    method: &'static Method,
    gateway: SendRequest<Relayed>,
    request: Option<Request<Relayed>>,
    response: Option<Result<Response<Relayed>>>,
    caller: Option<oneshot::Sender<Result<Response<Relayed>>>>,
}

impl HeldCall {
    /// Whether nobody is waiting for the answer any more.
    pub fn is_abandoned(&self) -> bool {
        self.caller.as_ref().is_none_or(oneshot::Sender::is_closed)
    }

    /// Sends it to the gateway, and returns the gRPC status with what a create has made.
    pub fn send(&mut self, timeout: Duration) -> (Option<i32>, Answer) {
        let Some(request) = self.request.take() else { return (None, Answer::Unknown) };
        if self.gateway.is_closed() {
            return (None, Answer::Refused);
        }
        let exchange = async {
            let mut response = relayed(self.gateway.send_request(request).await?);
            let reply = response.body_mut().read_ahead().await;
            anyhow::Ok((response, reply))
        };
        let exchanged = RUNTIME.block_on(async { tokio::time::timeout(timeout, exchange).await? });
        let (status, reply) =
            exchanged.as_ref().map_or((None, &[][..]), |(response, reply)| (response.body().status(), reply));
        let answer = self.method.answer(&self.subjects, status, reply);
        self.response = Some(exchanged.map(|(response, _)| response));
        (status, answer)
    }

    /// Gives the caller the gateway's answer.
    pub fn reply(&mut self) {
        if let Some(response) = self.response.take()
            && let Some(caller) = self.caller.take()
        {
            let _ = caller.send(response);
        }
    }
}

pub async fn serve(
    client: Box<dyn Stream>,
    gateway: Box<dyn Stream>,
    authority: Authority,
    caller: Arc<dyn Caller>,
) -> Result<()> {
    let (sender, upstream) = hyper::client::conn::http2::Builder::new(TokioExecutor::new())
        .initial_stream_window_size(CALL_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_header_list_size(MOST_HEADER_BYTES)
        .handshake(TokioIo::new(gateway))
        .await?;
    let upstream = tokio::spawn(upstream);
    let has_broken = Arc::new(Notify::new());
    let service = service_fn(|request| {
        let (gateway, has_broken) = (sender.clone(), Arc::clone(&has_broken));
        let passed_on = pass_on(request, gateway.clone(), authority.clone(), Arc::clone(&caller));
        async move {
            let response = passed_on.await;
            // A caller tells a refused handshake or a dead gateway by the loss of its connection, and not of one call.
            if response.is_err() && has_closed(&gateway).await {
                has_broken.notify_one();
                std::future::pending::<()>().await;
            }
            response
        }
    });
    let mut server = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
    server.initial_stream_window_size(CALL_WINDOW).initial_connection_window_size(CONNECTION_WINDOW);
    server.max_header_list_size(MOST_HEADER_BYTES).max_concurrent_streams(None);
    let mut downstream = pin!(server.serve_connection(TokioIo::new(client), service));
    tokio::select! {
        ended = &mut downstream => return Ok(ended?),
        () = has_broken.notified() => return Ok(()),
        ended = upstream => ended??,
    }
    downstream.as_mut().graceful_shutdown();
    tokio::select! {
        ended = tokio::time::timeout(LAST_ANSWERS, downstream) => Ok(ended??),
        () = has_broken.notified() => Ok(()),
    }
}

/// A call may fail a moment before its connection is known to have.
async fn has_closed(gateway: &SendRequest<Relayed>) -> bool {
    tokio::time::sleep(CLOSE_LAG).await;
    gateway.is_closed()
}

async fn pass_on(
    request: Request<Incoming>,
    mut gateway: SendRequest<Relayed>,
    authority: Authority,
    caller: Arc<dyn Caller>,
) -> Result<Response<Relayed>> {
    let (mut head, body) = request.into_parts();
    let (mut body, method) = (Relayed::new(body, &head.headers), Method::at(head.uri.path()));
    let subjects = match method {
        Some(method) => method.subjects(&body.read_ahead().await),
        None => Vec::new(),
    };
    let sandbox = subjects
        .first()
        .filter(|item| item.noun == Noun::Sandbox && !item.name.is_empty())
        .map(|item| item.name.clone());
    let name = head.uri.path().rsplit('/').next().unwrap_or_default();
    let report = caller.called(name, method.map_or(Verb::Other, |method| method.verb), sandbox);
    let report = scopeguard::guard(report, |report| report(None));
    head.uri = addressed_to(authority, head.uri)?;
    let request = Request::from_parts(head, body);

    let mut response = match method.filter(|method| method.effect != Effect::None) {
        None => relayed(gateway.send_request(request).await?),
        Some(method) => {
            let (sender, response) = oneshot::channel();
            let mut call = HeldCall {
                effect: method.effect,
                subjects,
                method,
                gateway,
                request: Some(request),
                response: None,
                caller: Some(sender),
            };
            std::thread::spawn(move || {
                if let Err(error) = caller.oversee(&mut call) {
                    call.response.get_or_insert_with(|| refusal(&error));
                }
                call.reply();
            });
            response.await??
        }
    };
    response.body_mut().report_to(scopeguard::ScopeGuard::into_inner(report));
    Ok(response)
}

/// An ingress in front of the gateway routes by the host, so the proxy's own is replaced.
fn addressed_to(gateway: Authority, uri: Uri) -> Result<Uri> {
    let mut parts = uri.into_parts();
    if parts.authority.as_ref().is_some_and(|asked| OWN_NAMES.contains(&asked.host())) {
        parts.authority = Some(gateway);
    }
    Ok(Uri::from_parts(parts)?)
}

fn relayed(response: Response<Incoming>) -> Response<Relayed> {
    let (head, body) = response.into_parts();
    let body = Relayed::new(body, &head.headers);
    Response::from_parts(head, body)
}

fn refusal(error: &anyhow::Error) -> Result<Response<Relayed>> {
    const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
    let message = utf8_percent_encode(&format!("sandbox-e2e: {error:#}"), ESCAPED).to_string();
    let response = Response::builder().header("content-type", "application/grpc").header("grpc-message", message);
    Ok(response.header("grpc-status", FAILED_PRECONDITION).body(Relayed::empty(FAILED_PRECONDITION))?)
}
