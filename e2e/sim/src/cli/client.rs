//! The CLI's connection to the daemon.

use std::io::{BufReader, Write};
use std::net::TcpStream;

use anyhow::{Context, Result, anyhow};
use serde::de::DeserializeOwned;

use crate::Behaviour;
use crate::behaviour::variable;
use crate::protocol::{Action, Operation, Request};

/// An error that the real CLI prints as a chain of causes.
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

pub(super) struct Client {
    pub(super) endpoint: Option<String>,
    pub(super) workspace: String,
    pub(super) behaviour: Behaviour,
}

impl Client {
    pub(super) fn on<T: DeserializeOwned>(&self, name: &str, action: Action) -> Result<T> {
        self.ask(Operation::On { name: name.into(), action })
    }

    pub(super) fn ask<T: DeserializeOwned>(&self, operation: Operation) -> Result<T> {
        let endpoint = self.endpoint.as_deref().context("No active gateway. Set OPENSHELL_GATEWAY_ENDPOINT")?;
        // The simulator never dials anything but this machine.
        let port = endpoint.strip_prefix("http://127.0.0.1:").and_then(|port| port.parse::<u16>().ok());
        let port = port.filter(|_| !self.behaviour.faults.gateway_down).ok_or(Unreachable)?;
        let mut socket = TcpStream::connect(("127.0.0.1", port)).map_err(|_| Unreachable)?;

        let token = variable("SANDBOX_SIM_TOKEN").unwrap_or_default();
        let request =
            Request { token, behaviour: self.behaviour.clone(), workspace: self.workspace.clone(), operation };
        socket.write_all(format!("{}\n", serde_json::to_string(&request)?).as_bytes())?;
        let answer: Result<T, String> = serde_json::from_reader(BufReader::new(socket)).context("transport error")?;
        answer.map_err(|message| anyhow!(message))
    }
}
