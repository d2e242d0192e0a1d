//! The kubelet endpoints that the API server needs, to serve logs and port-forwards.
//!
//! As a real kubelet does, it asks its client for a certificate from the cluster's authority.

use std::convert::Infallible;
use std::fs::read;
use std::sync::Arc;

use anyhow::Result;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use kube::Api;
use serde_json::json;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::PrivateKeyDer;
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{RootCertStore, ServerConfig};

use super::Node;
use super::port_forward;
use crate::objects::{Kube, NODE, ensure};

pub(super) async fn run(kube: Kube, node: Arc<Node>) -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let identity = rcgen::generate_simple_self_signed([NODE.to_owned()])?;
    let key = PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
    #[expect(deprecated, reason = "ring lacks post-quantum ciphers, but it is what kube already brings")]
    let provider = Arc::new(ring::default_provider());
    let mut authority = RootCertStore::empty();
    authority.add_parsable_certificates(kube.authority.into_iter().map(Into::into));
    let clients = WebPkiClientVerifier::builder_with_provider(authority.into(), Arc::clone(&provider)).build()?;
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(clients)
        .with_single_cert(vec![identity.cert.der().clone()], key)?;
    let acceptor = TlsAcceptor::from(Arc::new(config));

    let status = json!({
        "addresses": [{ "type": "InternalIP", "address": "127.0.0.1" }],
        "daemonEndpoints": { "kubeletEndpoint": { "Port": listener.local_addr()?.port() } },
    });
    let nodes = Api::<k8s_openapi::api::core::v1::Node>::all(kube.client);
    ensure(&nodes, json!({ "metadata": { "name": NODE }, "status": status })).await?;

    loop {
        let ((socket, _), acceptor, node) = (listener.accept().await?, acceptor.clone(), Arc::clone(&node));
        tokio::spawn(async move {
            socket.set_nodelay(true)?;
            let service = service_fn(|request| answer(&node, request));
            anyhow::Ok(
                http1::Builder::new()
                    .serve_connection(TokioIo::new(acceptor.accept(socket).await?), service)
                    .with_upgrades()
                    .await?,
            )
        });
    }
}

async fn answer(node: &Node, request: Request<Incoming>) -> Result<Response<String>, Infallible> {
    let path = request.uri().path().to_owned();
    let answer = match path.split('/').collect::<Vec<_>>()[..] {
        ["", "containerLogs", namespace, pod, _container] => logs(node, namespace, pod),
        ["", "portForward", namespace, pod] => port_forward::begin(node, namespace, pod, request).await.ok(),
        _ => None,
    };
    Ok(answer.unwrap_or_else(|| {
        let mut refusal = Response::new(String::new());
        *refusal.status_mut() = StatusCode::NOT_FOUND;
        refusal
    }))
}

fn logs(node: &Node, namespace: &str, pod: &str) -> Option<Response<String>> {
    let files = node.files_of(namespace, pod)?;
    let log = [read(files.stdout()).ok()?, read(files.stderr()).ok()?].concat();
    Some(Response::new(String::from_utf8_lossy(&log).into_owned()))
}
