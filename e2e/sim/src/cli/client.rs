//! The CLI's connections to the gateway and the node.

use std::io::{BufReader, Write};
use std::net::TcpStream;
use std::sync::OnceLock;

use anyhow::{Context, Result, anyhow, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::style::Style;
use crate::Behaviour;
use crate::behaviour::variable;
use crate::protocol::{Action, Envelope, Location, Operation, Phase, Request};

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

static HELD: OnceLock<Option<TcpStream>> = OnceLock::new();

pub(super) struct Client {
    /// Without its path.
    endpoint: String,
    workspace: String,
    pub(super) behaviour: Behaviour,
    pub(super) style: Style,
}

impl Client {
    /// A path in `endpoint` names the gateway's namespace, so that one port can serve several gateways.
    pub(super) fn new(endpoint: &str, workspace: String, mut behaviour: Behaviour) -> Self {
        let mut endpoint = endpoint.trim_end_matches('/');
        if let Some((address, namespace)) = endpoint.rsplit_once('/').filter(|(address, _)| address.contains("://")) {
            (endpoint, behaviour.namespace) = (address, namespace.into());
        }
        Self { endpoint: endpoint.into(), workspace, style: Style::of(&behaviour), behaviour }
    }

    pub(super) fn ask<T: DeserializeOwned>(&self, operation: Operation) -> Result<T> {
        ensure!(!self.behaviour.faults.gateway_down, Unreachable);
        let request = Request { behaviour: self.behaviour.clone(), workspace: self.workspace.clone(), operation };
        let socket = send(&self.endpoint, variable("SANDBOX_SIM_TOKEN").unwrap_or_default(), request)?;
        let answer: Result<T, String> = serde_json::from_reader(BufReader::new(socket)).context("transport error")?;
        // As the real CLI does, this one stays connected for as long as it runs. That keeps a lane up.
        HELD.get_or_init(|| connect(&self.endpoint).ok());
        answer.map_err(|message| anyhow!(message))
    }

    pub(super) fn on<T: DeserializeOwned>(&self, name: &str, action: Action) -> Result<T> {
        self.ask(Operation::On { name: name.into(), action })
    }

    pub(super) fn locate(&self, name: &str) -> Result<Location> {
        self.on(name, Action::Locate)
    }

    pub(super) fn locate_ready(&self, name: &str) -> Result<Location> {
        let location = self.locate(name)?;
        let phase = location.record.phase;
        ensure!(
            phase == Phase::Ready,
            "sandbox '{name}' is not ready (phase: {phase:?}); wait for it to reach Ready state"
        );
        Ok(location)
    }
}

/// Sends a request, and returns the socket that its answer will come on. It dials nothing but this machine.
pub(super) fn send(endpoint: &str, token: String, request: impl Serialize) -> Result<TcpStream> {
    let mut socket = connect(endpoint)?;
    let line = format!("{}\n", serde_json::to_string(&Envelope { token, request })?);
    socket.write_all(line.as_bytes()).context("transport error")?;
    Ok(socket)
}

fn connect(endpoint: &str) -> Result<TcpStream, Unreachable> {
    let port = endpoint.strip_prefix("http://127.0.0.1:").and_then(|port| port.parse::<u16>().ok());
    TcpStream::connect(("127.0.0.1", port.ok_or(Unreachable)?)).map_err(|_| Unreachable)
}
