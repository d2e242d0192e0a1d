//! One connection of a caller, and the one to the gateway that goes with it. Only HTTP/2 can carry gRPC, so all else is
//! copied as bytes.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use rustls::server::Acceptor;
use tokio::io::copy_bidirectional;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::relay::{self, Witness};
use super::tls::OWN_NAMES;
use super::{Peer, Upstream};
use crate::port::Stream;

/// Longer than a lane's forward waits for a gateway that is restarting.
const HANDSHAKE: Duration = Duration::from_secs(150);
const PEEK_PAUSE: Duration = Duration::from_millis(1);
const TLS_HANDSHAKE_RECORD: u8 = 22;
/// Of a TLS record. Its last two bytes are the length of the rest.
const HEADER: usize = 5;
const HTTP2_START: &[u8; HEADER] = b"PRI *";

struct Ends {
    caller: Box<dyn Stream>,
    gateway: Box<dyn Stream>,
    is_http2: bool,
}

pub async fn serve(client: TcpStream, peer: Peer, upstream: Arc<Upstream>, witness: Arc<dyn Witness>) -> Result<()> {
    let caller = tokio::task::spawn_blocking(move || witness.identify(peer));
    let mut ends = timeout(HANDSHAKE, join(client, &upstream)).await??;
    if ends.is_http2 {
        return relay::serve(ends.caller, ends.gateway, upstream.authority.clone(), caller.await?).await;
    }
    Ok(copy_bidirectional(&mut ends.caller, &mut ends.gateway).await.map(drop)?)
}

async fn join(client: TcpStream, upstream: &Upstream) -> Result<Ends> {
    let gateway = TcpStream::connect((upstream.host(), upstream.port)).await?;
    gateway.set_nodelay(true)?;
    let start = peek(&client, HEADER).await?;
    let tls = match &upstream.tls {
        Some(tls) if start[0] == TLS_HANDSHAKE_RECORD && is_for_the_proxy(&client, &start).await? => tls,
        _ => return Ok(Ends { is_http2: start == HTTP2_START, caller: Box::new(client), gateway: Box::new(gateway) }),
    };
    let caller = TlsAcceptor::from(Arc::clone(&tls.server)).accept(client).await?;
    let session = caller.get_ref().1;
    let gateway =
        TlsConnector::from(tls.like(session)).connect(upstream.host().to_owned().try_into()?, gateway).await?;
    Ok(Ends { is_http2: session.alpn_protocol() == Some(b"h2"), caller: Box::new(caller), gateway: Box::new(gateway) })
}

/// A hello that asks for another name, such as that of a sandbox's service, is the gateway's to answer.
async fn is_for_the_proxy(client: &TcpStream, header: &[u8]) -> Result<bool> {
    let record = peek(client, HEADER + usize::from(u16::from_be_bytes([header[3], header[4]]))).await?;
    let (mut acceptor, mut unread) = (Acceptor::default(), record.as_slice());
    while !unread.is_empty() && acceptor.read_tls(&mut unread).is_ok() {}
    let Ok(Some(hello)) = acceptor.accept() else { return Ok(false) };
    Ok(hello.client_hello().server_name().is_none_or(|name| OWN_NAMES.contains(&name)))
}

/// The first `length` bytes, which stay unread.
async fn peek(client: &TcpStream, length: usize) -> Result<Vec<u8>> {
    let mut bytes = vec![0; length];
    loop {
        let arrived = client.peek(&mut bytes).await?;
        if arrived == length {
            return Ok(bytes);
        }
        ensure!(
            arrived > 0 && !client.ready(tokio::io::Interest::READABLE).await?.is_read_closed(),
            "the caller has gone"
        );
        tokio::time::sleep(PEEK_PAUSE).await;
    }
}
