//! A loopback listener with a token that admits its clients. The gateway and the node each have one.
//!
//! The token matters because the node runs commands, and any local user can reach a loopback port.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use crate::protocol::Envelope;
use crate::scratch::replace;

/// The file in the scratch folder that holds the gateway's [`Ready`].
pub(crate) const GATEWAY_FILE: &str = "ready.json";
/// The same for the node.
pub(crate) const NODE_FILE: &str = "node.json";

pub(crate) const NO_CREDENTIALS: &str =
    "the request does not have valid authentication credentials: set SANDBOX_SIM_TOKEN";

const LONGEST_REQUEST: u64 = 16 << 20;

/// How a CLI reaches the simulator.
#[derive(Debug, Serialize, Deserialize)]
pub struct Ready {
    /// For `OPENSHELL_GATEWAY_ENDPOINT`.
    pub endpoint: String,
    /// For `SANDBOX_SIM_TOKEN`.
    pub token: String,
}

impl Ready {
    /// The address of the gateway that was given `scratch`, from the first time that it listens.
    pub fn read(scratch: &Path) -> Option<Self> {
        Self::read_file(&scratch.join(GATEWAY_FILE))
    }

    pub(crate) fn read_file(file: &Path) -> Option<Self> {
        serde_json::from_slice(&std::fs::read(file).ok()?).ok()
    }
}

/// Listens at the address in `file`, or else at a new one, which it writes there.
pub(crate) async fn listen(file: &Path) -> Result<(TcpListener, Ready)> {
    if let Some(ready) = Ready::read_file(file) {
        let listener = TcpListener::bind(ready.endpoint.trim_start_matches("http://")).await;
        return Ok((listener.with_context(|| format!("could not listen at {} again", ready.endpoint))?, ready));
    }
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let ready =
        Ready { endpoint: format!("http://{}", listener.local_addr()?), token: uuid::Uuid::new_v4().to_string() };
    replace(file, &serde_json::to_vec(&ready)?)?;
    Ok((listener, ready))
}

/// Reads a request to the node, which is one line of JSON, and checks its token.
pub(crate) async fn read_request<T: DeserializeOwned>(socket: &mut BufReader<TcpStream>, token: &str) -> Result<T> {
    let mut line = String::new();
    socket.take(LONGEST_REQUEST).read_line(&mut line).await?;
    let envelope: Envelope<T> = serde_json::from_str(&line).context("the request is not from this simulator's CLI")?;
    if envelope.token != token {
        return Err(anyhow!(NO_CREDENTIALS));
    }
    Ok(envelope.request)
}
