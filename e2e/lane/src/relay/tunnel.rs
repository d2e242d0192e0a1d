//! The lane's end of the relay: it has the Pod listen on a port, and carries each connection to that port on this machine.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::future::BoxFuture;
use sandbox_e2e_proxy::port::{RUNTIME, Stream};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines, copy_bidirectional_with_sizes};
use tokio::net::TcpStream;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::timeout;

/// The Pod's program, for `python3 -c`. Its argument is its control port.
pub const PROGRAM: &str = include_str!("relay.py");

/// Three of the Pod's heartbeats.
const SILENCE: Duration = Duration::from_secs(15);
const RETRY_PAUSE: Duration = Duration::from_millis(200);
const CHUNK: usize = 256 << 10;

/// Opens a connection to the Pod's control port.
pub type Dial = Arc<dyn Fn() -> BoxFuture<'static, Result<Box<dyn Stream>>> + Send + Sync>;

/// Reaches a [`PROGRAM`] that runs on this machine, as a test or a benchmark has it.
pub fn dial_loopback(control_port: u16) -> Dial {
    Arc::new(move || {
        Box::pin(async move {
            let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, control_port)).await?;
            stream.set_nodelay(true)?;
            Ok(Box::new(stream) as Box<dyn Stream>)
        })
    })
}

type Announcements = Lines<BufReader<Box<dyn Stream>>>;

/// Dropping it closes the port in the Pod, and every connection through it.
pub struct Exposed(AbortHandle);

impl Exposed {
    /// Returns once the Pod is listening on `port`, for the `server` on this machine.
    pub fn open(dial: Dial, port: u16, server: SocketAddr) -> Result<Self> {
        let mut announcements = Some(RUNTIME.block_on(listen(&dial, port))?);
        let keep_open = async move {
            let mut connections = JoinSet::new();
            loop {
                let Some(current) = &mut announcements else {
                    tokio::time::sleep(RETRY_PAUSE).await;
                    announcements = listen(&dial, port).await.ok();
                    continue;
                };
                match timeout(SILENCE, current.next_line()).await {
                    Ok(Ok(Some(line))) => line
                        .parse()
                        .into_iter()
                        .for_each(|number| _ = connections.spawn(carry(Arc::clone(&dial), number, server))),
                    _ => announcements = None,
                }
                while connections.try_join_next().is_some() {}
            }
        };
        Ok(Self(RUNTIME.spawn(keep_open).abort_handle()))
    }
}

impl Drop for Exposed {
    fn drop(&mut self) {
        self.0.abort();
    }
}

async fn order(dial: &Dial, line: String) -> Result<Box<dyn Stream>> {
    let mut stream = timeout(SILENCE, dial()).await.context("the port-forward did not open")??;
    stream.write_all(line.as_bytes()).await?;
    Ok(stream)
}

async fn listen(dial: &Dial, port: u16) -> Result<Announcements> {
    let mut lines = BufReader::new(order(dial, format!("listen {port}\n")).await?).lines();
    let answer = timeout(SILENCE, lines.next_line()).await.context("the relay did not answer")??;
    ensure!(answer.as_deref() == Some("ok"), "the relay could not listen on port {port}");
    Ok(lines)
}

async fn carry(dial: Dial, number: u64, server: SocketAddr) -> Result<()> {
    let mut pod = order(&dial, format!("accept {number}\n")).await?;
    let mut server = TcpStream::connect(server).await?;
    server.set_nodelay(true)?;
    Ok(copy_bidirectional_with_sizes(&mut pod, &mut server, CHUNK, CHUNK).await.map(drop)?)
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::{Shutdown, TcpListener};
    use std::process::{Child, Command};

    use sandbox_e2e_proxy::port::Port;
    use sandbox_harness_core::util::deadline::Deadline;

    use super::*;

    fn eventually(mut holds: impl FnMut() -> bool) -> bool {
        Deadline::after(Duration::from_secs(60)).ticks().any(|()| holds())
    }

    fn is_echoed(port: u16) -> bool {
        let exchange = || {
            let (mut stream, mut echoed) = (std::net::TcpStream::connect(("127.0.0.1", port))?, String::new());
            stream.set_read_timeout(Some(Duration::from_secs(10)))?;
            stream.write_all(b"hello").and_then(|()| stream.shutdown(Shutdown::Write))?;
            stream.read_to_string(&mut echoed).map(|_| echoed)
        };
        exchange().is_ok_and(|echoed| echoed == "hello")
    }

    /// The Pod's program runs on this machine, and a plain connection stands for the port-forward.
    #[test]
    fn a_port_is_open_only_while_it_is_exposed_and_again_after_the_forward_has_dropped() {
        let [control, port] =
            [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap()).map(|free| free.local_addr().unwrap().port());
        let start = || {
            let pod = Command::new("python3").args(["-c", PROGRAM, &control.to_string()]).spawn().unwrap();
            scopeguard::guard(pod, |mut pod: Child| drop(pod.kill().and(pod.wait())))
        };
        let echo = Port::open(0, |mut client, _| async move {
            let (mut from, mut to) = client.split();
            let _ = tokio::io::copy(&mut from, &mut to).await;
        });
        let (echo, pod) = (echo.unwrap(), start());
        assert!(eventually(|| std::net::TcpStream::connect(("127.0.0.1", control)).is_ok()) && !is_echoed(port));

        let exposed = Exposed::open(dial_loopback(control), port, ([127, 0, 0, 1], echo.number()).into()).unwrap();
        assert!(is_echoed(port));
        drop(pod);
        let _pod = start();
        assert!(eventually(|| is_echoed(port)));
        drop(exposed);
        assert!(eventually(|| std::net::TcpStream::connect(("127.0.0.1", port)).is_err()));
    }
}
