//! How fast the gateway proxy passes one long call on, and that its memory does not grow with the call.
//!
//! The simulator's uploads do not pass through its gateway. So here a server that discards what it gets stands for the
//! gateway, and the caller, the proxy and that server are all in this process.

use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use nix::sys::resource::UsageWho;
use sandbox_e2e_proxy::gateway::{self, Caller, HeldCall, Peer, Report, Upstream, Witness};
use sandbox_e2e_proxy::port::{Port, RUNTIME};
use sandbox_harness_core::model::timeline::Verb;
use tokio::net::TcpStream;

use crate::measure::{comparison, peak_memory, rotate, row, time};

const ROUNDS: usize = 7;
const BYTES: usize = 200_000_000;
const CHUNK: usize = 50_000;
const PATIENCE: Duration = Duration::from_secs(60);

pub fn rows() -> Result<()> {
    let server = discarding_server()?;
    let upstream = Upstream::new(&format!("http://127.0.0.1:{}", server.number()), None)?;
    let proxy = gateway::open(upstream, Arc::new(Indifferent))?;
    let sample = |port: &Port| time(|| RUNTIME.block_on(async { tokio::time::timeout(PATIENCE, upload(port)).await? }));

    sample(&server)?;
    let before = peak_memory(UsageWho::RUSAGE_SELF)?;
    let [ours, theirs] = rotate(ROUNDS, [&mut || sample(&proxy), &mut || sample(&server)])?;
    let growth = (peak_memory(UsageWho::RUSAGE_SELF)? - before) as f64 / 1e6;

    let speed = format!("none; it is {:.0} MB/s", BYTES as f64 / 1e6 / ours.median());
    comparison("200 MB in one call through the gateway proxy", ours, "direct", theirs, &speed);
    let megabytes = format!("{growth:.0} MB");
    row("growth of peak memory in those calls", &megabytes, "", &megabytes, "< 32 MB", growth < 32.0);
    Ok(())
}

async fn upload(port: &Port) -> Result<()> {
    let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port.number())).await?;
    stream.set_nodelay(true)?;
    let (mut sender, connection) =
        hyper::client::conn::http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await?;
    tokio::spawn(connection);

    let chunks = std::iter::repeat_n(Bytes::from(vec![7; CHUNK]), BYTES / CHUNK);
    let body = StreamBody::new(futures_util::stream::iter(chunks.map(|chunk| Ok::<_, Infallible>(Frame::data(chunk)))));
    let request = Request::post("http://localhost/openshell.v1.OpenShell/ForwardTcp").body(body)?;
    let counted = sender.send_request(request).await?.into_body().collect().await?.to_bytes();
    ensure!(counted == BYTES.to_string(), "the server counted {counted:?} bytes");
    Ok(())
}

/// It answers each call with the length of its body.
fn discarding_server() -> Result<Port> {
    let count = |request: Request<Incoming>| async move {
        let (mut body, mut length) = (request.into_body(), 0);
        while let Some(frame) = body.frame().await {
            length += frame?.data_ref().map_or(0, Bytes::len);
        }
        hyper::Result::Ok(Response::new(Full::<Bytes>::from(length.to_string())))
    };
    let server = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
    Ok(Port::open(0, move |client, _| {
        let connection = server.serve_connection(TokioIo::new(client), service_fn(count));
        async move { drop(connection.await) }
    })?)
}

/// A witness that notes nothing.
struct Indifferent;

impl Witness for Indifferent {
    fn identify(&self, _: Peer) -> Arc<dyn Caller> {
        Arc::new(Self)
    }
}

impl Caller for Indifferent {
    fn called(&self, _: &str, _: Verb, _: Option<String>) -> Report {
        Box::new(drop)
    }

    fn oversee(&self, _: &mut HeldCall) -> Result<()> {
        bail!("this row creates and deletes nothing")
    }
}
