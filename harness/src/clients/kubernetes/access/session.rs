//! One credential, and the connections that were opened with it.

use std::sync::atomic::{AtomicBool, Ordering};

use http::header::{AUTHORIZATION, HeaderMap, HeaderValue, USER_AGENT};
use http::{Request, Response, Uri};
use hyper::body::Incoming;
use hyper_util::client::legacy::Client;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::Body;
use tower::BoxError;

use super::kubeconfig::{Entries, Material};
use super::route::{self, Connector};
use super::{headers, tls};
use crate::clients::environment::Environment;

const AGENT: HeaderValue = HeaderValue::from_static(concat!("sandbox-harness/", env!("CARGO_PKG_VERSION")));

/// A change of credential makes a new session, because a connection keeps the certificate that it
/// was opened with.
pub(crate) struct Session {
    http: Client<Connector, Body>,
    /// The server's URL without a final slash.
    base: String,
    headers: HeaderMap,
    /// Where connections go, for messages.
    pub(crate) destination: String,
    /// The kubeconfig field that the credential came from, for messages.
    pub(crate) credential: Option<&'static str>,
    accepted: AtomicBool,
    refused: AtomicBool,
    stalled: AtomicBool,
}

impl Session {
    pub(super) fn open(
        server: &Uri,
        entries: &Entries,
        material: &Material,
        credential: Option<&'static str>,
        environment: &Environment,
    ) -> Result<Self, String> {
        let Entries { cluster, user } = entries;
        let is_plain = server.scheme_str() == Some("http");
        let mut headers = headers::impersonation(user)?;
        // Like kubectl, never send a credential in clear text.
        if !is_plain {
            headers.extend(headers::authorization(user, material.token.as_deref())?);
        }
        headers.insert(USER_AGENT, AGENT);
        let skip_verification = cluster.insecure_skip_tls_verify || is_plain;
        let tls = tls::config(material.authority.as_ref(), skip_verification, material.identity.as_ref())?;
        let proxy = route::proxy(server, &cluster.proxy_url, environment)?;

        let host = server.authority().and_then(|authority| authority.as_str().rsplit('@').next()).unwrap_or_default();
        let origin = format!("{}://{host}", server.scheme_str().unwrap_or_default());
        let through = proxy.as_ref().and_then(|proxy| Some(format!(" through the proxy {}", proxy.uri().authority()?)));
        let mut http = Client::builder(TokioExecutor::new());
        Ok(Self {
            http: http.pool_timer(TokioTimer::new()).build(route::connector(cluster, proxy, tls)?),
            base: format!("{origin}{}", server.path().trim_end_matches('/')),
            destination: format!("{origin}{}", through.unwrap_or_default()),
            headers,
            credential,
            accepted: AtomicBool::new(false),
            refused: AtomicBool::new(false),
            stalled: AtomicBool::new(false),
        })
    }

    /// Sends `request`, whose URL is only a path and a query. A header that it has already is kept.
    pub(crate) async fn send(&self, mut request: Request<Body>) -> Result<Response<Incoming>, BoxError> {
        let path = request.uri().path_and_query().map_or("/", |path| path.as_str());
        *request.uri_mut() = format!("{}{path}", self.base).parse()?;
        let given = std::mem::replace(request.headers_mut(), self.headers.clone());
        request.headers_mut().extend(given);
        if let Some(authorization) = request.headers_mut().get_mut(AUTHORIZATION) {
            authorization.set_sensitive(true);
        }
        Ok(self.http.request(request).await?)
    }

    /// Notes that the server accepted the credential.
    pub(crate) fn mark_accepted(&self) {
        self.accepted.store(true, Ordering::Relaxed);
    }

    /// Notes that the server refused the credential, so that the next request looks for a new one.
    pub(crate) fn mark_refused(&self) {
        self.refused.store(true, Ordering::Relaxed);
    }

    /// Notes that a request got no answer. The idle connections may be dead too, so the next
    /// request opens a new one.
    pub(crate) fn mark_stalled(&self) {
        self.stalled.store(true, Ordering::Relaxed);
    }

    pub(super) fn take_accepted(&self) -> bool {
        self.accepted.swap(false, Ordering::Relaxed)
    }

    pub(super) fn take_refused(&self) -> bool {
        self.refused.swap(false, Ordering::Relaxed)
    }

    pub(super) fn has_stalled(&self) -> bool {
        self.stalled.load(Ordering::Relaxed)
    }
}
