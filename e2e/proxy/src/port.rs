//! A loopback port that only this user may connect to, and the runtime that serves it.

use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::LazyLock;
use std::time::Duration;

use sandbox_e2e_peer::Peer;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio::task::{AbortHandle, JoinSet};

/// The pause after a failed accept, as when no file descriptor is free.
pub(crate) const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder.worker_threads(2).enable_all().build().expect("a thread can be started")
});

/// Any connection.
pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// Dropping it closes the port and its connections.
pub struct Port {
    number: u16,
    accepting: AbortHandle,
}

impl Port {
    /// Listens on `wanted`, or on any port if that is 0 or taken, and gives each connection to `serve`, with its other end.
    pub fn open<F>(wanted: u16, serve: impl Fn(TcpStream, Peer) -> F + Send + 'static) -> io::Result<Self>
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let bind = |port| std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, port));
        let listener = into_async(bind(wanted).or_else(|_| bind(0))?)?;
        let number = listener.local_addr()?.port();
        let accept = async move {
            let mut connections = JoinSet::new();
            loop {
                match listener.accept().await {
                    Ok((client, _)) if let Some(peer) = Peer::of_this_user(client.peer_addr(), client.local_addr()) => {
                        let _ = client.set_nodelay(true);
                        connections.spawn(serve(client, peer));
                    }
                    Ok(_) => {}
                    Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
                }
                while connections.try_join_next().is_some() {}
            }
        };
        Ok(Self { number, accepting: RUNTIME.spawn(accept).abort_handle() })
    }

    pub fn number(&self) -> u16 {
        self.number
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        self.accepting.abort();
    }
}

pub(crate) fn into_async(listener: std::net::TcpListener) -> io::Result<TcpListener> {
    let _entered = RUNTIME.enter();
    listener.set_nonblocking(true)?;
    TcpListener::from_std(listener)
}

/// Listens for Pods that dial `address`. Docker Desktop gives them one that is not this machine's, and relays it
/// to loopback.
pub fn listen_for_pods(address: IpAddr) -> io::Result<std::net::TcpListener> {
    std::net::TcpListener::bind((address, 0)).or_else(|_| std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)))
}
