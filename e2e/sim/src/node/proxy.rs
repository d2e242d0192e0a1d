//! Stands in for the supervisor's HTTP proxy: it allows or denies a connection by the sandbox's policy, and logs that.
//!
//! It also fills in providers' credentials. It reaches only this machine, as `host.openshell.internal` or by its address.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hyper::Uri;
use serde_json::{Value, json};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, copy, split};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use crate::behaviour::HOST;
use crate::credential::Credential;
use crate::policy::Policy;
use crate::scratch::SandboxFiles;
use sandbox_e2e_peer::is_from_this_user;

const THIS_MACHINE: [&str; 3] = ["host.openshell.internal", "127.0.0.1", "127.0.0.2"];
/// The real supervisor sends its log to the gateway in batches, this far apart.
const LOG_DELAY: Duration = Duration::from_millis(500);
const LONGEST_HEAD: u64 = 64 << 10;

/// The real log names the program that connects, which the simulator does not know.
const PROCESS: &str = "unknown(0)";

/// The proxy of one Pod. Dropping it closes its port and its connections.
pub(super) struct Proxy {
    pub(super) address: SocketAddr,
    _task: JoinSet<()>,
}

impl Proxy {
    pub(super) fn start(sandbox: SandboxFiles) -> Result<Self> {
        let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
        listener.set_nonblocking(true)?;
        let listener = TcpListener::from_std(listener)?;
        let (address, mut task) = (listener.local_addr()?, JoinSet::new());
        task.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(answer(client, sandbox.clone()));
                while connections.try_join_next().is_some() {}
            }
        });
        Ok(Self { address, _task: task })
    }

    /// The variables that point a process at the proxy.
    pub(super) fn variables(&self) -> impl Iterator<Item = (&'static str, String)> {
        let proxies = ["ALL_PROXY", "HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"];
        let proxies = proxies.map(|name| (name, format!("http://{}", self.address)));
        proxies.into_iter().chain(["NO_PROXY", "no_proxy"].map(|name| (name, "127.0.0.1,localhost,::1".into())))
    }
}

async fn answer(client: TcpStream, sandbox: SandboxFiles) -> Result<()> {
    ensure!(is_from_this_user(client.peer_addr(), client.local_addr()), "the client is another user's");
    let mut client = BufReader::new(client);
    let head = read_head(&mut client).await?;
    let (method, rest) = head.split_once(' ').context("no method")?;
    let (target, version_and_headers) = rest.split_once(' ').context("no target")?;
    let target: Uri = target.parse()?;
    let (host, port) = (target.host().context("no host")?.to_lowercase(), target.port_u16().unwrap_or(80));

    let is_tunnel = method == "CONNECT";
    let endpoint = format!("{host}:{port}{}", if is_tunnel { "" } else { target.path() });
    let (activity, subject) = match is_tunnel {
        true => ("NET:OPEN".into(), format!("{PROCESS} -> {endpoint}")),
        false => (format!("HTTP:{method}"), format!("{PROCESS} -> {method} http://{endpoint}")),
    };
    match Policy::of(&sandbox)?.rule_for(&host, port) {
        Ok(rule) => log(&sandbox, format!("{activity} [INFO] ALLOWED {subject} [policy:{rule} engine:opa]")),
        Err(reason) => {
            log(&sandbox, format!("{activity} [MED] DENIED {subject} [policy:- engine:opa] [reason:{reason}]"));
            let detail = format!("{method} {endpoint} not permitted by policy");
            return refuse(&mut client, "403 Forbidden", json!({ "error": "policy_denied", "detail": detail })).await;
        }
    }

    let addresses = [Ipv4Addr::LOCALHOST, HOST].map(|address| SocketAddr::from((address, port)));
    let server =
        if THIS_MACHINE.contains(&host.as_str()) { TcpStream::connect(&addresses[..]).await.ok() } else { None };
    let Some(mut server) = server else {
        let body = json!({ "error": "upstream_unreachable", "detail": format!("connection to {host}:{port} failed") });
        return refuse(&mut client, "502 Bad Gateway", body).await;
    };
    let first_head = if is_tunnel {
        client.write_all(b"HTTP/1.1 200 Connection Established\r\n\r\n").await?;
        String::new()
    } else {
        format!("{method} {} {version_and_headers}", target.path_and_query().map_or("/", |path| path.as_str()))
    };
    let credentials = Credential::bound_to(&sandbox, &host, port)?;
    let ((from_client, mut to_client), (mut from_server, mut to_server)) = (split(client), server.split());
    let outbound = async {
        let requests = BufReader::new(first_head.as_bytes().chain(from_client));
        send_requests(requests, &mut to_server, &credentials).await?;
        anyhow::Ok(to_server.shutdown().await?)
    };
    let inbound = async {
        copy(&mut from_server, &mut to_client).await?;
        Ok(to_client.shutdown().await?)
    };
    tokio::try_join!(outbound, inbound).map(drop)
}

/// Passes `requests` on, with `credentials` filled in in each one's head.
async fn send_requests(
    mut requests: impl AsyncBufRead + Unpin,
    server: &mut (impl AsyncWrite + Unpin),
    credentials: &[Credential],
) -> Result<()> {
    while !credentials.is_empty() && requests.fill_buf().await?.first().is_some_and(u8::is_ascii_uppercase) {
        let fill_in =
            |head: String, credential: &Credential| head.replace(&credential.placeholder(), &credential.value);
        let head = credentials.iter().fold(read_head(&mut requests).await?, fill_in);
        server.write_all(head.as_bytes()).await?;
        let head = head.to_lowercase();
        let length = head.lines().find_map(|line| line.strip_prefix("content-length:")?.trim().parse().ok());
        // The end of a chunked body is not looked for, so later requests on its connection stay as they are.
        let length = if head.contains("\ntransfer-encoding:") { u64::MAX } else { length.unwrap_or(0) };
        copy(&mut (&mut requests).take(length), server).await?;
    }
    Ok(copy(&mut requests, server).await.map(drop)?)
}

async fn read_head(client: &mut (impl AsyncBufRead + Unpin)) -> Result<String> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        let room = LONGEST_HEAD - head.len() as u64;
        ensure!(client.take(room).read_line(&mut head).await? > 0, "the request has no complete head");
    }
    Ok(head)
}

fn log(sandbox: &SandboxFiles, message: String) {
    let sandbox = sandbox.clone();
    tokio::spawn(async move {
        tokio::time::sleep(LOG_DELAY).await;
        sandbox.append_log("sandbox", "OCSF", "ocsf", &message)
    });
}

async fn refuse(client: &mut BufReader<TcpStream>, status: &str, body: Value) -> Result<()> {
    let body = body.to_string();
    let headers = format!("Content-Type: application/json\r\nContent-Length: {}\r\nConnection: close", body.len());
    Ok(client.write_all(format!("HTTP/1.1 {status}\r\n{headers}\r\n\r\n{body}").as_bytes()).await?)
}
