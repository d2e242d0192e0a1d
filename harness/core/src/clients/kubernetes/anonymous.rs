//! Passing on somebody else's requests.

use http::{Request, Response};
use hyper::body::Incoming;
use kube::client::Body;
use tower::BoxError;

use super::access::Session;

/// Sends requests as they are, on the caller's runtime. kube's `Client` would take each through a
/// queue on another thread, which a proxy cannot afford.
pub struct AnonymousClient(pub(super) Session);

impl AnonymousClient {
    /// Sends `request`, whose URL is only a path and a query.
    pub async fn send(&self, request: Request<Body>) -> Result<Response<Incoming>, BoxError> {
        self.0.send(request).await
    }
}
