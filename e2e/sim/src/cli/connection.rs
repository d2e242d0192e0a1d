//! The CLI's one connection to the gateway.
//!
//! As the real CLI does, this one stays connected for as long as it runs. That keeps an idle lane up.

use std::net::TcpStream;
use std::thread;

use anyhow::{Context, Result};
use hyper::Request;
use hyper::client::conn::http2::{self, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::runtime::{Builder, Handle};

use crate::grpc::{Body, Received, Status};

/// A refused connection, which the real CLI prints as a chain of causes.
#[derive(Debug)]
pub(super) struct Unreachable;

impl std::fmt::Display for Unreachable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(
            "transport error\n  ├─▶ tcp connect error\n  ├─▶ tcp connect error\n  ╰─▶ Connection refused (os error \
             111)",
        )
    }
}

impl std::error::Error for Unreachable {}

pub(super) struct Connection {
    runtime: Handle,
    sender: SendRequest<Body>,
}

impl Connection {
    /// A thread serves the connection, so that its end is noticed while the CLI does something else.
    pub(super) fn open(endpoint: &str) -> Result<Self> {
        let socket = dial(endpoint)?;
        socket.set_nonblocking(true)?;
        let runtime = Builder::new_current_thread().enable_io().build()?;
        let handshake = async {
            let socket = TokioIo::new(tokio::net::TcpStream::from_std(socket)?);
            http2::handshake(TokioExecutor::new(), socket).await.context("transport error")
        };
        let (sender, connection) = runtime.block_on(handshake)?;
        runtime.spawn(connection);
        let handle = runtime.handle().clone();
        thread::spawn(move || runtime.block_on(std::future::pending::<()>()));
        Ok(Self { runtime: handle, sender })
    }

    pub(super) fn is_open(&self) -> bool {
        !self.sender.is_closed()
    }

    /// Makes a call that has one reply. The gateway limits its own waits, and `delete-hangs` must hang the CLI.
    pub(super) fn call(&mut self, request: Request<Body>) -> Result<Received> {
        self.runtime.block_on(async {
            let (head, body) = self.sender.send_request(request).await.context("transport error")?.into_parts();
            let received = Received::read(body).await.context("transport error")?;
            Status::check(received.trailers.as_ref().unwrap_or(&head.headers))?;
            Ok(received)
        })
    }
}

/// Connects to the gateway or the node. It dials nothing but this machine.
pub(super) fn dial(endpoint: &str) -> Result<TcpStream> {
    let port = endpoint.strip_prefix("http://127.0.0.1:").and_then(|port| port.parse::<u16>().ok());
    let socket = TcpStream::connect(("127.0.0.1", port.ok_or(Unreachable)?)).map_err(|_| Unreachable)?;
    socket.set_nodelay(true).context("transport error")?;
    Ok(socket)
}
