//! Who may use the interposer: a caller whom the API server lets create Sandboxes where the gateway does.
//!
//! Anybody else could set off a test's faults, write to its timeline, or reach an API server that only this
//! machine can. Their requests go no further, and nothing is learnt from them.

use std::io;

use bytes::Bytes;
use http::{HeaderMap, Request, Response, StatusCode, header};
use http_body_util::BodyExt;
use sandbox_harness_core::util::threads::lock;
use serde_json::{Value, json};

use super::{Body, Interposer, full};

const REVIEWS: &str = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";

impl Interposer {
    /// The answer for a caller that is not admitted. The API server is asked about a token until it says yes.
    pub(super) async fn turn_away(&self, headers: &HeaderMap) -> io::Result<Option<Response<Body>>> {
        let Some(token) = headers.get(header::AUTHORIZATION) else { return refuse(StatusCode::UNAUTHORIZED) };
        if lock(&self.admitted).contains(token) {
            return Ok(None);
        }
        let action = json!({ "verb": "create", "group": "agents.x-k8s.io", "resource": "sandboxes", "namespace": self.namespace });
        let review = Request::post(REVIEWS)
            .header(header::AUTHORIZATION, token)
            .header(header::CONTENT_TYPE, "application/json");
        let review = review.body(Bytes::from(json!({ "spec": { "resourceAttributes": action } }).to_string()));
        let answer = self.forward(review.map_err(io::Error::other)?).await?;
        if !answer.status().is_success() {
            return Ok(Some(answer));
        }
        let answer: Value = serde_json::from_slice(&answer.into_body().collect().await?.to_bytes())?;
        if answer["status"]["allowed"] != true {
            return refuse(StatusCode::FORBIDDEN);
        }
        lock(&self.admitted).insert(token.clone());
        Ok(None)
    }
}

fn refuse(status: StatusCode) -> io::Result<Option<Response<Body>>> {
    let body = full("the interposer of sandbox-e2e serves its lane's gateway alone\n");
    Response::builder().status(status).body(body).map(Some).map_err(io::Error::other)
}
