//! The interposer's listener, with a certificate that is made for the run and never leaves memory.

use std::net::{IpAddr, SocketAddr, TcpListener};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

use super::Interposer;
use crate::port::{ACCEPT_PAUSE, RUNTIME, into_async};

const HANDSHAKE: Duration = Duration::from_secs(30);

/// How a gateway reaches the interposer.
pub struct Endpoint {
    pub address: SocketAddr,
    /// The certificate to trust, as PEM.
    pub certificate: String,
}

impl Interposer {
    /// Serves on `listener` until the process ends. `reached_at` is the address that clients dial.
    pub fn serve(self: &Arc<Self>, listener: TcpListener, reached_at: IpAddr) -> Result<Endpoint> {
        // In a Pod, some versions of kube check the name of the API server's Service.
        let identity = rcgen::generate_simple_self_signed([reached_at.to_string(), "kubernetes.default.svc".into()])?;
        let key = PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der());
        #[expect(deprecated, reason = "ring lacks post-quantum ciphers, but it is what kube already brings")]
        let config = ServerConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()))
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![identity.cert.der().clone()], key.into())?;
        let (acceptor, interposer) = (TlsAcceptor::from(Arc::new(config)), Arc::clone(self));
        let address = SocketAddr::new(reached_at, listener.local_addr()?.port());

        let listener = into_async(listener)?;
        RUNTIME.spawn(async move {
            loop {
                match listener.accept().await {
                    Ok((socket, _)) => drop(tokio::spawn(converse(socket, acceptor.clone(), interposer.clone()))),
                    Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
                }
            }
        });
        Ok(Endpoint { address, certificate: identity.cert.pem() })
    }
}

/// HTTP/1.1 only: with one request to a connection at a time, closing it loses exactly that request.
async fn converse(socket: TcpStream, acceptor: TlsAcceptor, interposer: Arc<Interposer>) -> Result<()> {
    socket.set_nodelay(true)?;
    let stream = tokio::time::timeout(HANDSHAKE, acceptor.accept(socket)).await??;
    let mut closings = interposer.closings.subscribe();
    let service = service_fn(move |request| Arc::clone(&interposer).handle(request));
    let mut connection = pin!(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    tokio::select! {
        ended = &mut connection => return Ok(ended?),
        _ = closings.changed() => connection.as_mut().graceful_shutdown(),
    }
    Ok(connection.await?)
}
