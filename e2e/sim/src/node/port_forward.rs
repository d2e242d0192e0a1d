//! Port-forwards, over the kubelet's WebSocket protocol. A simulated Pod has no network of its own, so each of its ports
//! leads to the simulated gateway. A chart's stand-in for the gateway's Pod relies on that.

use anyhow::{Context, Result, ensure};
use futures_util::{SinkExt, StreamExt};
use hyper::body::Incoming;
use hyper::{Request, Response, StatusCode, header};
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::{Event, Pod};
use kube::{Api, ResourceExt};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::Role;

use super::Node;
use crate::Ready;
use crate::objects::ensure;
use crate::server::GATEWAY_FILE;

const PROTOCOL: &str = "v4.channel.k8s.io";
/// Each message begins with the number of its channel. A port has one for its data, and one for errors.
const DATA: u8 = 0;
const ERRORS: u8 = 1;
/// A Pod with this label takes no connection.
const CLOSED: &str = "sandbox-sim/closed";

/// Accepts the upgrade that `request` asks for, and records that in an Event about the Pod.
pub(super) async fn begin(
    node: &Node,
    namespace: &str,
    pod: &str,
    request: Request<Incoming>,
) -> Result<Response<String>> {
    let pod = Api::<Pod>::namespaced(node.kube.client.clone(), namespace).get(pod).await?;
    ensure!(!pod.labels().contains_key(CLOSED), "it is closed");
    let port: u16 = request.uri().query().and_then(|query| query.strip_prefix("port=")).context("no port")?.parse()?;
    let gateway = Ready::read_file(&node.scratch.join(GATEWAY_FILE)).context("no gateway")?.endpoint;
    let upstream = TcpStream::connect(gateway.trim_start_matches("http://")).await?;
    upstream.set_nodelay(true)?;

    let about = json!({ "kind": "Pod", "namespace": namespace, "name": pod.name_any() });
    let event = json!({ "metadata": { "name": pod.name_any() }, "involvedObject": about, "reason": "Forwarded" });
    ensure(&Api::<Event>::namespaced(node.kube.client.clone(), namespace), event).await?;

    let key = request.headers().get(header::SEC_WEBSOCKET_KEY).context("not a WebSocket")?;
    let response = Response::builder()
        .status(StatusCode::SWITCHING_PROTOCOLS)
        .header(header::CONNECTION, "Upgrade")
        .header(header::UPGRADE, "websocket")
        .header(header::SEC_WEBSOCKET_ACCEPT, derive_accept_key(key.as_bytes()))
        .header(header::SEC_WEBSOCKET_PROTOCOL, PROTOCOL);
    tokio::spawn(relay(request, port, upstream));
    Ok(response.body(String::new())?)
}

async fn relay(request: Request<Incoming>, port: u16, upstream: TcpStream) -> Result<()> {
    let upgraded = TokioIo::new(hyper::upgrade::on(request).await?);
    let (mut sink, mut messages) = WebSocketStream::from_raw_socket(upgraded, Role::Server, None).await.split();
    let (mut from_pod, mut to_pod) = upstream.into_split();
    let message = |channel: u8, data: &[u8]| Message::binary([&[channel], data].concat());
    let outward = async {
        for channel in [DATA, ERRORS] {
            sink.send(message(channel, &port.to_le_bytes())).await?;
        }
        let mut buffer = vec![0; 32 << 10];
        while let length @ 1.. = from_pod.read(&mut buffer).await? {
            sink.send(message(DATA, &buffer[..length])).await?;
        }
        anyhow::Ok(sink.close().await?)
    };
    let inward = async {
        while let Some(Message::Binary(bytes)) = messages.next().await.transpose()? {
            to_pod.write_all(bytes.get(1..).unwrap_or_default()).await?;
        }
        anyhow::Ok(())
    };
    tokio::select! {
        ended = outward => ended,
        ended = inward => ended,
    }
}
