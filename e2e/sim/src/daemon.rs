//! The one process that runs the gateway, the controller and the node.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, anyhow, bail};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use crate::gateway::Gateway;
use crate::node::Node;
use crate::objects::Kube;
use crate::protocol::Request;
use crate::{controller, kubelet};

/// How a CLI reaches the daemon.
#[derive(Debug, Serialize, Deserialize)]
pub struct Ready {
    /// For `OPENSHELL_GATEWAY_ENDPOINT`.
    pub endpoint: String,
    /// For `SANDBOX_SIM_TOKEN`.
    pub token: String,
}

impl Ready {
    /// What the daemon that was given `scratch` has announced, once it listens.
    pub fn read(scratch: &Path) -> Option<Self> {
        serde_json::from_slice(&std::fs::read(scratch.join("ready.json")).ok()?).ok()
    }
}

/// Runs the daemon until it is killed, against the current context of `KUBECONFIG`.
///
/// That cluster must serve `version` of the Sandbox API. Sandboxes live in `scratch`, which must be
/// private.
pub fn serve(version: &str, scratch: &Path) -> Result<()> {
    std::fs::create_dir_all(scratch)?;
    let scratch = &scratch.canonicalize()?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let mut config = kube::Config::from_kubeconfig(&Default::default()).await?;
        config.proxy_url = None;
        let kube = Kube::new(config.try_into()?, version);
        let node = Node::new(kube.clone(), scratch);
        let gateway = Gateway::new(kube.clone(), Arc::clone(&node));
        tokio::select! {
            result = listen(Arc::clone(&gateway), scratch) => result,
            result = kubelet::run(kube.clone(), Arc::clone(&node)) => result,
            () = gateway.run() => bail!("the gateway's watch ended"),
            () = node.run() => bail!("the node's watch ended"),
            () = controller::run(kube) => bail!("the controller's watch ended"),
        }
    })
}

async fn listen(gateway: Arc<Gateway>, scratch: &Path) -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let ready =
        Ready { endpoint: format!("http://{}", listener.local_addr()?), token: uuid::Uuid::new_v4().to_string() };
    std::fs::write(scratch.join("ready.json"), serde_json::to_vec(&ready)?)?;
    eprintln!("the simulated gateway listens on {}", ready.endpoint);
    loop {
        // As on the real gateway, a request runs to its end even if its client dies.
        tokio::spawn(answer(listener.accept().await?.0, Arc::clone(&gateway), ready.token.clone()));
    }
}

async fn answer(socket: TcpStream, gateway: Arc<Gateway>, token: String) -> Result<()> {
    let (mut socket, mut line) = (BufReader::new(socket), String::new());
    socket.read_line(&mut line).await?;
    let request: Request = serde_json::from_str(&line)?;
    let result = if request.token == token {
        gateway.handle(request).await
    } else {
        Err(anyhow!("the request does not have valid authentication credentials: set SANDBOX_SIM_TOKEN"))
    };
    Ok(socket.write_all(&serde_json::to_vec(&result.map_err(|error| format!("{error:#}")))?).await?)
}
