//! An SDK's exec, which the gateway passes on to the node. The simulated CLI asks the node itself.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::{StreamExt, stream};
use hyper::body::{Bytes, Frame};
use prost::Message;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::call::Call;
use super::{Gateway, Sandbox};
use crate::grpc::messages::{ExecEvent, ExecRequest, Exit, Output};
use crate::grpc::{Body, Status, data_frame};
use crate::protocol::{Envelope, Exec, Location, Phase, frame};

impl Gateway {
    /// Streams the command's output. If the caller goes away, the connection to the node closes.
    pub(super) async fn exec(&self, call: &Call<'_>) -> Result<Body> {
        let request: ExecRequest = call.request()?;
        if request.command.is_empty() {
            return Err(Status::InvalidArgument.error("command is required"));
        }
        let sandbox = if call.behaviour.modern { self.named(call)? } else { self.with_id(call, &request.sandbox)? };
        let Location { record, pod, node, .. } = self.locate(&sandbox);
        if record.phase != Phase::Ready {
            return Err(Status::FailedPrecondition.error("sandbox is not ready"));
        }
        let seconds = request.execution_timeout.map_or(request.timeout_seconds, |timeout| timeout.seconds);
        let exec = Exec {
            pod,
            command: request.command,
            env: request.environment,
            workdir: Some(request.workdir).filter(|workdir| !workdir.is_empty()),
            timeout: (seconds > 0).then(|| Duration::from_secs(seconds)),
            stdin_bytes: request.stdin.len(),
        };
        let node = node.context("the simulated node is not running")?;
        let mut socket = TcpStream::connect(node.endpoint.trim_start_matches("http://")).await?;
        let line = Envelope { token: node.token, request: exec }.line()?;
        socket.write_all(&[line, request.stdin].concat()).await?;
        Ok(Body::streaming(stream::unfold(Some(socket), next_frames).flat_map(stream::iter)))
    }

    fn with_id(&self, call: &Call, id: &str) -> Result<Arc<Sandbox>> {
        let found = self.store().sandboxes_of(call.namespace()).into_iter().find(|sandbox| sandbox.id == id);
        found.ok_or_else(|| Status::NotFound.error("sandbox not found"))
    }
}

/// What to send for the node's next frame, and the socket if more is to come.
async fn next_frames(socket: Option<TcpStream>) -> Option<(Vec<Frame<Bytes>>, Option<TcpStream>)> {
    let mut socket = socket?;
    let end = |result| Frame::trailers(Status::trailers(result));
    Some(match next_event(&mut socket).await {
        Ok(event) if event.exit.is_some() => (vec![data_frame(&event.encode_to_vec()), end(Ok(()))], None),
        Ok(event) => (vec![data_frame(&event.encode_to_vec())], Some(socket)),
        Err(error) => (vec![end(Err(Status::Internal.error(format_args!("{error:#}"))))], None),
    })
}

async fn next_event(socket: &mut TcpStream) -> Result<ExecEvent> {
    loop {
        let kind = socket.read_u8().await?;
        let mut data = vec![0; socket.read_u32().await? as usize];
        socket.read_exact(&mut data).await?;
        let mut event = ExecEvent::default();
        match (kind, &data[..]) {
            // The node marks the end of each output so. An SDK expects no such event.
            (frame::STDOUT | frame::STDERR, []) => continue,
            (frame::STDOUT, _) => event.stdout = Some(Output { data }),
            (frame::STDERR, _) => event.stderr = Some(Output { data }),
            (frame::EXIT, [status]) => event.exit = Some(Exit { code: (*status).into() }),
            _ => anyhow::bail!("{}", String::from_utf8_lossy(&data)),
        }
        return Ok(event);
    }
}
