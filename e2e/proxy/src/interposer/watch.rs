//! Relaying a watch event by event, so that one sandbox's events can be held back.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http::{Request, Response, header};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use sandbox_harness_core::model::faults::protocol::SandboxKey;
use sandbox_harness_core::model::faults::{Fault, Point};
use sandbox_harness_core::model::object::Object;
use sandbox_harness_core::util::threads::lock;
use serde::Deserialize;
use tokio::sync::mpsc;

use super::request::{ApiRequest, parameter};
use super::{Body, Interposer, Metadata};

/// How often held events are checked for release.
const RELEASE_INTERVAL: Duration = Duration::from_millis(10);

/// Older than anything that an API server still has.
const EXPIRED_VERSION: &str = "1";

#[derive(Deserialize)]
struct WatchEvent {
    object: Metadata,
}

pub async fn relay(
    interposer: Arc<Interposer>,
    mut request: Request<Bytes>,
    about: ApiRequest,
    replica: Option<usize>,
) -> io::Result<Response<Body>> {
    request.headers_mut().remove(header::ACCEPT_ENCODING);
    // Resuming here would skip events that never arrived. The API server is made to answer 410, as
    // one does that has just restarted, and the gateway lists again.
    if let Some(version) = parameter(&about.query, "resourceVersion")
        && lock(&interposer.broken_watches).remove(&(about.path.clone(), version.into()))
    {
        let [asked, expired] = [version, EXPIRED_VERSION].map(|version| format!("resourceVersion={version}"));
        *request.uri_mut() = request.uri().to_string().replace(&asked, &expired).parse().map_err(io::Error::other)?;
    }
    let response = interposer.forward(request).await?;
    let is_json = |kind: &header::HeaderValue| kind.as_bytes().starts_with(b"application/json");
    if !response.status().is_success() || !response.headers().get(header::CONTENT_TYPE).is_some_and(is_json) {
        return Ok(response);
    }

    let (head, upstream) = response.into_parts();
    let (sender, mut receiver) = mpsc::channel(16);
    let number = interposer.faults().open_watch();
    tokio::spawn(
        Watch { interposer, about, replica, number, sender, held: HashMap::new(), version: None }.run(upstream),
    );
    let frames = futures_util::stream::poll_fn(move |context| receiver.poll_recv(context));
    Ok(Response::from_parts(head, StreamBody::new(frames).boxed_unsync()))
}

struct Watch {
    interposer: Arc<Interposer>,
    about: ApiRequest,
    replica: Option<usize>,
    number: u64,
    sender: mpsc::Sender<io::Result<Frame<Bytes>>>,
    held: HashMap<SandboxKey, Vec<Bytes>>,
    /// The resource version from which the gateway would resume.
    version: Option<String>,
}

impl Watch {
    async fn run(mut self, upstream: Body) {
        if let Err(error) = self.pump(upstream).await {
            self.interposer.relist_is_due.fetch_or(!self.held.is_empty(), Ordering::Relaxed);
            if let Some(version) = self.version.filter(|_| !self.held.is_empty()) {
                lock(&self.interposer.broken_watches).insert((self.about.path, version));
            }
            let _ = self.sender.send(Err(error)).await;
        }
    }

    async fn pump(&mut self, mut upstream: Body) -> io::Result<()> {
        let (mut cuts, mut pending) = (self.interposer.cuts.subscribe(), BytesMut::new());
        loop {
            tokio::select! {
                frame = upstream.frame() => {
                    let Some(frame) = frame else { return self.release(true).await };
                    let mut searched = pending.len();
                    pending.extend_from_slice(&frame?.into_data().unwrap_or_default());
                    while let Some(end) = pending[searched..].iter().position(|byte| *byte == b'\n') {
                        self.pass(pending.split_to(searched + end + 1).freeze()).await?;
                        searched = 0;
                    }
                }
                _ = cuts.changed() => if !self.held.is_empty() {
                    return Err(io::ErrorKind::ConnectionAborted.into());
                },
                () = tokio::time::sleep(RELEASE_INTERVAL), if !self.held.is_empty() => {}
                () = self.sender.closed() => return Err(io::ErrorKind::BrokenPipe.into()),
            }
            self.release(false).await?;
        }
    }

    async fn pass(&mut self, line: Bytes) -> io::Result<()> {
        let object = serde_json::from_slice(&line).map_or(Object::default(), |event: WatchEvent| event.object.metadata);
        let (resource, namespace) = (&self.about.resource, object.namespace.as_deref().unwrap_or_default());
        let owner = lock(&self.interposer.directory).owner_of_object(resource, namespace, &object);
        if let Some(sandbox) = owner {
            let strike = self.interposer.reach(Some(&sandbox), &Point::event(resource), self.replica);
            if self.held.contains_key(&sandbox)
                || self.interposer.faults().holds_events(&sandbox, self.number, self.replica)
            {
                self.held.entry(sandbox).or_default().push(line);
                return match strike {
                    Some(strike) if strike.fault == Fault::CutWatch && !strike.shared => {
                        Err(io::ErrorKind::ConnectionAborted.into())
                    }
                    _ => Ok(()),
                };
            }
        }
        self.version = Some(object.resource_version);
        self.send(line).await
    }

    /// Delivers the events that no fault holds any longer, or `all` of them.
    async fn release(&mut self, all: bool) -> io::Result<()> {
        let due: Vec<_> = {
            let faults = self.interposer.faults();
            self.held.extract_if(|sandbox, _| all || !faults.holds_events(sandbox, self.number, self.replica)).collect()
        };
        for line in due.into_iter().flat_map(|(_, lines)| lines) {
            self.send(line).await?;
        }
        Ok(())
    }

    async fn send(&self, line: Bytes) -> io::Result<()> {
        self.sender.send(Ok(Frame::data(line))).await.map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}
