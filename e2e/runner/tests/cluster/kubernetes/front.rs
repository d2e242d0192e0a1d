//! An HTTPS server on loopback that notes each request, and answers it as a test's rule says.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use kube::client::Body;
use rustls::client::danger::HandshakeSignatureValid;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{DigitallySignedStruct, DistinguishedName, ServerConfig, SignatureScheme};
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio_rustls::TlsAcceptor;

use super::pki::Pki;
use crate::support::World;

/// A request, as the front saw it.
#[derive(Clone, Debug)]
pub struct Seen {
    pub at: Instant,
    pub method: String,
    pub url: String,
    pub headers: HeaderMap,
    pub certificates: Vec<CertificateDer<'static>>,
    pub server_name: Option<String>,
}

impl Seen {
    pub fn token(&self) -> &str {
        let header = self.headers.get("authorization").map(|value| value.to_str().unwrap());
        header.unwrap_or_default().trim_start_matches("Bearer ")
    }
}

#[derive(Clone)]
pub enum Reply {
    /// The lane's API server answers, if there is one. Otherwise it is an empty list.
    Pass,
    Status(u16),
    /// A status with `Retry-After: 1`.
    Later(u16),
    Text(u16, String),
    /// The connection closes before the request is passed on, or after.
    LoseRequest,
    LoseAnswer,
    Hang,
}

type Rule = Box<dyn FnMut(&Seen) -> Reply + Send>;

struct Shared {
    rule: Mutex<Rule>,
    seen: Mutex<Vec<Seen>>,
    tls: Mutex<TlsAcceptor>,
    upstream: Option<kube::Client>,
}

pub struct Front {
    pub port: u16,
    shared: Arc<Shared>,
    _runtime: Runtime,
}

impl Front {
    /// It passes requests on to the API server of `world` as that world's own user.
    pub fn new(pki: &Pki, world: Option<&World>) -> Self {
        let shared = Arc::new(Shared {
            rule: Mutex::new(Box::new(|_| Reply::Pass)),
            seen: Mutex::default(),
            tls: Mutex::new(acceptor(pki, "server")),
            upstream: world.map(|world| world.cluster.client("default")),
        });
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let (port, served) = (listener.local_addr().unwrap().port(), Arc::clone(&shared));
        runtime.spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(serve(socket, Arc::clone(&served)));
            }
        });
        Self { port, shared, _runtime: runtime }
    }

    pub fn url(&self) -> String {
        format!("https://127.0.0.1:{}", self.port)
    }

    pub fn rule(&self, rule: impl FnMut(&Seen) -> Reply + Send + 'static) {
        *self.shared.rule.lock().unwrap() = Box::new(rule);
    }

    /// Answers 401 to every other token.
    pub fn accept_only(&self, token: &str) {
        let token = token.to_owned();
        self.rule(move |seen| if seen.token() == token { Reply::Pass } else { Reply::Status(401) });
    }

    /// Shows this certificate, and any that follow it in its file, to new connections.
    pub fn present(&self, pki: &Pki, name: &str) {
        *self.shared.tls.lock().unwrap() = acceptor(pki, name);
    }

    /// The requests since the last call.
    pub fn take(&self) -> Vec<Seen> {
        std::mem::take(&mut self.shared.seen.lock().unwrap())
    }
}

async fn serve(socket: TcpStream, shared: Arc<Shared>) -> anyhow::Result<()> {
    socket.set_nodelay(true)?;
    let acceptor = shared.tls.lock().unwrap().clone();
    let stream = acceptor.accept(socket).await?;
    let certificates = stream.get_ref().1.peer_certificates().unwrap_or_default().to_vec();
    let server_name = stream.get_ref().1.server_name().map(String::from);
    let service = service_fn(|request: Request<Incoming>| {
        let seen = Seen {
            at: Instant::now(),
            method: request.method().to_string(),
            url: request.uri().to_string(),
            headers: request.headers().clone(),
            certificates: certificates.clone(),
            server_name: server_name.clone(),
        };
        let reply = shared.rule.lock().unwrap()(&seen);
        shared.seen.lock().unwrap().push(seen);
        answer(request, reply, shared.upstream.clone())
    });
    Ok(http1::Builder::new().serve_connection(TokioIo::new(stream), service).await?)
}

async fn answer(
    request: Request<Incoming>,
    reply: Reply,
    upstream: Option<kube::Client>,
) -> anyhow::Result<Response<Body>> {
    let (mut head, body) = request.into_parts();
    let body = body.collect().await?.to_bytes();
    head.headers.remove("authorization");
    head.headers.remove("host");
    let text = |code: u16, text: String| Response::builder().status(code).body(Body::from(Bytes::from(text)));
    let status = |code: u16| {
        text(code, json!({ "kind": "Status", "code": code, "message": format!("status {code}") }).to_string())
    };
    let pass = async || match &upstream {
        Some(upstream) => anyhow::Ok(upstream.send(Request::from_parts(head, body.into())).await?),
        None => Ok(text(200, json!({ "metadata": {}, "items": [] }).to_string())?),
    };
    match reply {
        Reply::Pass => pass().await,
        Reply::Status(code) => Ok(status(code)?),
        Reply::Later(code) => {
            let mut answer = status(code)?;
            answer.headers_mut().insert("retry-after", 1.into());
            Ok(answer)
        }
        Reply::Text(code, body) => Ok(text(code, body)?),
        Reply::LoseRequest => anyhow::bail!("lost"),
        Reply::LoseAnswer => pass().await.and_then(|_| anyhow::bail!("lost")),
        Reply::Hang => std::future::pending().await,
    }
}

fn acceptor(pki: &Pki, name: &str) -> TlsAcceptor {
    let chain = CertificateDer::pem_file_iter(pki.path(&format!("{name}.crt"))).unwrap().flatten().collect();
    let key = PrivateKeyDer::from_pem_file(pki.path(&format!("{name}.key"))).unwrap();
    #[expect(deprecated, reason = "ring lacks post-quantum ciphers, but it is what the harness brings")]
    let config = ServerConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let config = config.with_safe_default_protocol_versions().unwrap().with_client_cert_verifier(Arc::new(AnyClient));
    Arc::new(config.with_single_cert(chain, key).unwrap()).into()
}

/// Asks for a client certificate and takes any, or none. The rule decides what it is worth.
#[derive(Debug)]
struct AnyClient;

type Checked<T> = Result<T, rustls::Error>;

impl ClientCertVerifier for AnyClient {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(&self, _: &CertificateDer, _: &[CertificateDer], _: UnixTime) -> Checked<ClientCertVerified> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Checked<HandshakeSignatureValid> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Checked<HandshakeSignatureValid> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        use SignatureScheme::*;
        vec![ECDSA_NISTP256_SHA256, ECDSA_NISTP384_SHA384, ECDSA_NISTP521_SHA512, RSA_PSS_SHA256, ED25519]
    }
}
