//! One credential, and the connections that were opened with it.

use std::sync::atomic::AtomicBool;

use futures_util::future::BoxFuture;
use http::header::{AUTHORIZATION, HeaderValue, USER_AGENT};
use http::{Request, Response, Uri};
use hyper::body::Incoming;
use hyper_util::client::legacy::Client;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::middleware::{AuthLayer, BaseUriLayer, ExtraHeadersLayer};
use kube::client::{Body, ConfigExt};
use kube::config::{AuthInfo, Config};
use tower::{BoxError, ServiceBuilder, ServiceExt};

use super::kubeconfig::{Credential, Entries, Material};
use super::route::{self, Connector};
use super::{impersonation, tls};
use crate::clients::environment::Environment;

const AGENT: HeaderValue = HeaderValue::from_static(concat!("sandbox-harness/", env!("CARGO_PKG_VERSION")));

/// A change of credential makes a new session, because a connection keeps the certificate that it
/// was opened with.
pub struct Session {
    http: Client<Connector, Body>,
    base: BaseUriLayer,
    authorization: Option<AuthLayer>,
    headers: ExtraHeadersLayer,
    /// Where connections go, for messages.
    pub(crate) destination: String,
    /// The kubeconfig field that the credential came from, for messages.
    pub(crate) credential: Option<&'static str>,
    /// Set once the server has accepted the credential.
    pub(crate) accepted: AtomicBool,
    /// Set once the server has refused the credential, so that the next request looks for a new one.
    pub(crate) refused: AtomicBool,
    /// Set once a request has got no answer. The idle connections may be dead too, so the next
    /// request opens a new one.
    pub(crate) stalled: AtomicBool,
}

impl Session {
    pub(super) fn open(
        server: &Uri,
        entries: &Entries,
        material: &Material,
        environment: &Environment,
    ) -> Result<Self, String> {
        let (Entries { cluster, user }, Material { authority, credential }) = (entries, material);
        let mut config = Config::new(server.clone());
        config.auth_info = login(user, credential)?;
        config.headers = impersonation::headers(user)?;
        config.headers.push((USER_AGENT, AGENT));
        let skip_verification = cluster.insecure_skip_tls_verify == Some(true) || server.scheme_str() == Some("http");
        let tls = tls::config(authority.as_ref(), skip_verification, credential.identity.as_ref())?;
        let proxy = route::proxy(server, cluster, environment)?;

        let host = server.authority().and_then(|authority| authority.as_str().rsplit('@').next()).unwrap_or_default();
        let through = proxy.as_ref().and_then(|proxy| Some(format!(" through the proxy {}", proxy.uri().authority()?)));
        let mut http = Client::builder(TokioExecutor::new());
        Ok(Self {
            http: http.pool_timer(TokioTimer::new()).build(route::connector(cluster, proxy, tls)?),
            base: config.base_uri_layer(),
            authorization: config.auth_layer().map_err(|cause| cause.to_string())?,
            headers: config.extra_headers_layer().map_err(|cause| cause.to_string())?,
            destination: format!("{}://{host}{}", server.scheme_str().unwrap_or_default(), through.unwrap_or_default()),
            credential: credential.field,
            accepted: AtomicBool::new(false),
            refused: AtomicBool::new(false),
            stalled: AtomicBool::new(false),
        })
    }

    /// Sends `request`, whose URL is only a path and a query. A header that it has already is kept.
    pub(crate) fn send(&self, mut request: Request<Body>) -> BoxFuture<'static, Result<Response<Incoming>, BoxError>> {
        let mut given = std::mem::take(request.headers_mut());
        if let Some(authorization) = given.get_mut(AUTHORIZATION) {
            authorization.set_sensitive(true);
        }
        let http = self.http.clone().map_request(move |mut request: Request<Body>| {
            request.headers_mut().extend(given.clone());
            request
        });
        let layers =
            ServiceBuilder::new().layer(&self.base).option_layer(self.authorization.as_ref()).layer(&self.headers);
        Box::pin(layers.service(http.map_err(BoxError::from)).oneshot(request))
    }
}

/// Only the token or the password, so that kube reads no file and runs no plugin.
fn login(user: &AuthInfo, credential: &Credential) -> Result<AuthInfo, String> {
    // kube would panic.
    if credential.token.as_deref().is_some_and(|token| HeaderValue::from_str(token).is_err()) {
        return Err("the user's `token` holds a line break, or another character that cannot go into a header".into());
    }
    Ok(AuthInfo {
        username: user.username.clone().filter(|_| credential.field == Some("password")),
        password: Some(user.password.clone().unwrap_or_default()),
        token: credential.token.clone().map(Into::into),
        ..AuthInfo::default()
    })
}
