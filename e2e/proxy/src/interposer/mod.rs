//! The interposer: an HTTPS reverse proxy between the gateway and the API server, which logs the
//! gateway's requests and applies the faults that tests have placed.
//!
//! It has no credential. A request goes on with its caller's own token.

mod admission;
mod directory;
mod placed;
mod request;
mod server;
mod strike;
mod watch;

use std::collections::{HashMap, HashSet};
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::SystemTime;

use anyhow::Result;
use bytes::Bytes;
use http::{HeaderValue, Request, Response, header};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use sandbox_harness_core::clients::kubernetes::AnonymousClient;
use sandbox_harness_core::model::faults::protocol::SandboxKey;
use sandbox_harness_core::model::faults::{Fault, Point};
use sandbox_harness_core::model::object::Object;
use sandbox_harness_core::model::timeline::What;
use sandbox_harness_core::store::request_log::RequestLog;
use sandbox_harness_core::util::clock;
use sandbox_harness_core::util::threads::lock;
use serde::Deserialize;

use self::directory::Directory;
use self::placed::{PlacedFaults, Strike};
use self::request::ApiRequest;
use self::strike::Exchange;

pub use self::placed::Session;
pub use self::server::Endpoint;

/// The API server itself takes at most 3 MiB.
const LARGEST_REQUEST: usize = 8 << 20;

type Body = UnsyncBoxBody<Bytes, io::Error>;

/// The part of an object that says whose it is.
#[derive(Deserialize)]
struct Metadata {
    metadata: Object,
}

/// What some faults need done outside the proxy, with the lane's own access. Each call blocks.
pub trait Actions: Send + Sync {
    /// Changes an annotation of the object at `path`, if there is one.
    fn annotate(&self, path: &str) -> Result<()>;
    /// Evicts the Pods of this Sandbox resource, and says whether there were any.
    fn evict(&self, resource: &Object) -> Result<bool>;
    /// Breaks the connections to the gateway of this Sandbox resource's supervisor. It fails if there are none.
    fn cut_session(&self, resource: &Object) -> Result<()>;
    /// Kills the gateway, or one `replica`, and waits until it is back.
    fn kill_gateway(&self, replica: Option<usize>);
    /// Which replica the Pod with this UID is, on a lane that has replicas.
    fn replica_of(&self, pod: &str) -> Result<Option<usize>>;
}

pub struct Interposer {
    upstream: AnonymousClient,
    actions: Arc<dyn Actions>,
    log: RequestLog,
    /// The namespace of the gateway's sandboxes.
    namespace: String,
    /// The `Authorization` headers of the callers that may use it, and which replica each is.
    admitted: Mutex<HashMap<HeaderValue, Option<usize>>>,
    directory: Mutex<Directory>,
    faults: Mutex<PlacedFaults>,
    /// The path and last delivered version of each watch that ended with events undelivered.
    broken_watches: Mutex<HashSet<(String, String)>>,
    cuts: tokio::sync::watch::Sender<()>,
    closings: tokio::sync::watch::Sender<()>,
    used: AtomicBool,
    /// When the gateway last got a list of all Sandboxes.
    last_pass: Mutex<Option<SystemTime>>,
    /// Whether the next such list makes up for a watch that was cut, and so is no pass.
    relist_is_due: AtomicBool,
}

impl Interposer {
    pub fn new(upstream: AnonymousClient, actions: Arc<dyn Actions>, log: RequestLog, namespace: String) -> Arc<Self> {
        Arc::new(Self {
            upstream,
            actions,
            log,
            namespace,
            admitted: Mutex::default(),
            directory: Mutex::default(),
            faults: Mutex::default(),
            broken_watches: Mutex::default(),
            cuts: tokio::sync::watch::Sender::new(()),
            closings: tokio::sync::watch::Sender::new(()),
            used: AtomicBool::new(false),
            last_pass: Mutex::default(),
            relist_is_due: AtomicBool::new(false),
        })
    }

    pub fn faults(&self) -> MutexGuard<'_, PlacedFaults> {
        lock(&self.faults)
    }

    pub fn last_pass(&self) -> Option<SystemTime> {
        *lock(&self.last_pass)
    }

    /// Breaks every watch that is holding events back.
    pub fn cut_watches(&self) {
        self.cuts.send_replace(());
    }

    /// Closes each open connection as soon as it carries no request.
    pub fn close_idle_connections(&self) {
        self.closings.send_replace(());
    }

    /// Whether any request of the gateway has arrived.
    pub fn is_used(&self) -> bool {
        self.used.load(Ordering::Relaxed)
    }

    async fn handle(self: Arc<Self>, request: Request<Incoming>) -> io::Result<Response<Body>> {
        let replica = match self.admit(request.headers()).await? {
            Ok(replica) => replica,
            Err(refusal) => return Ok(refusal),
        };
        self.used.store(true, Ordering::Relaxed);
        let (received, (head, body)) = (clock::now(), request.into_parts());
        let body = Limited::new(body, LARGEST_REQUEST).collect().await.map_err(io::Error::other)?.to_bytes();
        let request = Request::from_parts(head, body);
        let Some(about) = ApiRequest::parse(request.method(), request.uri()) else {
            return self.forward(request).await;
        };
        if about.point().is_event() {
            return watch::relay(self, request, about, replica).await;
        }
        let object =
            (about.verb == "create").then(|| serde_json::from_slice::<Metadata>(request.body()).ok()).flatten();
        let sandbox = lock(&self.directory).owner_of_request(&about, object.as_ref().map(|object| &object.metadata));
        let lists_all = sandbox.is_none() && about.point() == Point::request("list", "sandboxes");
        let (gateway, _for_as_long_as_it_waits) = tokio::sync::oneshot::channel();
        let interposer = Arc::clone(&self);
        let exchange = Exchange { interposer, sandbox, replica, about, request, received, gateway };
        // A task of its own runs to its end, and so is logged, even if the gateway hangs up.
        let response = tokio::spawn(exchange.answer()).await?;
        if lists_all && !self.relist_is_due.swap(false, Ordering::Relaxed) {
            *lock(&self.last_pass) = Some(SystemTime::now());
        }
        response
    }

    async fn forward(&self, mut request: Request<Bytes>) -> io::Result<Response<Body>> {
        for name in [header::HOST, header::CONNECTION, header::TRANSFER_ENCODING] {
            request.headers_mut().remove(name);
        }
        let response = self.upstream.send(request.map(Into::into)).await.map_err(io::Error::other)?;
        Ok(response.map(|body| body.map_err(io::Error::other).boxed_unsync()))
    }

    /// Returns the fault that strikes at `point`, and puts it on its sandboxes' timelines.
    fn reach(&self, sandbox: Option<&SandboxKey>, point: &Point, replica: Option<usize>) -> Option<Strike> {
        let strike = self.faults().reach(sandbox, point, replica)?;
        let what = What::Fault { fault: strike.fault.name().into(), detail: strike.fault.describe(&strike.point) };
        strike.sandboxes.iter().for_each(|struck| self.log.append(Some(struck), replica, clock::now(), what.clone()));
        Some(strike)
    }

    /// A fault that was not carried out must not read as one that the gateway survived.
    fn note_failure(&self, sandbox: &SandboxKey, fault: Fault, error: &anyhow::Error) {
        let why = format!("the fault {} could not be carried out: {error:#}", fault.name());
        self.log.append(Some(sandbox), None, clock::now(), What::Gap { why });
    }
}

fn full(content: impl Into<Bytes>) -> Body {
    Full::new(content.into()).map_err(|never| match never {}).boxed_unsync()
}
