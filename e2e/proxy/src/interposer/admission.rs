//! Who may use the interposer: a caller whom the API server lets create Sandboxes where the gateway does.
//!
//! Anybody else could set off a test's faults, write to its timeline, or reach an API server that only this
//! machine can. Their requests go no further, and nothing is learnt from them.

use std::io;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Request, Response, StatusCode, header};
use http_body_util::BodyExt;
use sandbox_harness_core::util::threads::lock;
use serde_json::{Value, json};

use super::{Body, Interposer, full};

const REVIEWS: &str = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";

/// Which replica a caller is, or the answer for one that is not admitted.
type Admission = Result<Option<usize>, Response<Body>>;

impl Interposer {
    /// The API server is asked about a token until it says yes.
    pub(super) async fn admit(&self, headers: &HeaderMap) -> io::Result<Admission> {
        let Some(token) = headers.get(header::AUTHORIZATION) else { return refuse(StatusCode::UNAUTHORIZED) };
        if let Some(replica) = lock(&self.admitted).get(token) {
            return Ok(Ok(*replica));
        }
        let action = json!({ "verb": "create", "group": "agents.x-k8s.io", "resource": "sandboxes", "namespace": self.namespace });
        let review = Request::post(REVIEWS)
            .header(header::AUTHORIZATION, token)
            .header(header::CONTENT_TYPE, "application/json");
        let review = review.body(Bytes::from(json!({ "spec": { "resourceAttributes": action } }).to_string()));
        let answer = self.forward(review.map_err(io::Error::other)?).await?;
        if !answer.status().is_success() {
            return Ok(Err(answer));
        }
        let answer: Value = serde_json::from_slice(&answer.into_body().collect().await?.to_bytes())?;
        if answer["status"]["allowed"] != true {
            return refuse(StatusCode::FORBIDDEN);
        }
        let (actions, pod) = (Arc::clone(&self.actions), pod_of(token));
        let replica = tokio::task::spawn_blocking(move || pod.map_or(Ok(None), |pod| actions.replica_of(&pod))).await?;
        let replica = replica.map_err(io::Error::other)?;
        lock(&self.admitted).insert(token.clone(), replica);
        Ok(Ok(replica))
    }
}

/// The UID of the Pod that a service account's token is bound to. The API server has just checked its signature.
fn pod_of(token: &HeaderValue) -> Option<String> {
    let claims = BASE64_URL_SAFE_NO_PAD.decode(token.to_str().ok()?.split('.').nth(1)?).ok()?;
    serde_json::from_slice::<Value>(&claims).ok()?["kubernetes.io"]["pod"]["uid"].as_str().map(String::from)
}

fn refuse(status: StatusCode) -> io::Result<Admission> {
    let body = full("the interposer of sandbox-e2e serves its lane's gateway alone\n");
    Response::builder().status(status).body(body).map(Err).map_err(io::Error::other)
}
