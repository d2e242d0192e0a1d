//! The one retry policy: which failed requests are sent again, and after how long.

use std::time::{Duration, Instant};

use http::header::CONTENT_TYPE;
use http::{Method, Request};
use serde_json::Value;

use super::failure::{Class, Failure};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// An API server that has just started answers 403 until it has loaded the roles.
const WARM_UP: Duration = Duration::from_secs(5);

/// Failures that are further apart than this belong to different outages.
const SAME_OUTAGE: Duration = Duration::from_secs(10);

/// The time that a call still gets when an outage has used up all patience.
const LEAST_PATIENCE: Duration = Duration::from_secs(2);

/// Whether sending `request` twice has the same effect as sending it once.
pub(super) fn is_repeatable(request: &Request<bytes::Bytes>) -> bool {
    let names_uid = |pointer| {
        serde_json::from_slice(request.body())
            .is_ok_and(|body: Value| body.pointer(pointer).is_some_and(Value::is_string))
    };
    match *request.method() {
        // A GET that upgrades the connection runs a command in a Pod.
        Method::GET | Method::HEAD => !request.headers().contains_key(http::header::UPGRADE),
        // Without a UID, the second delete could hit a successor with the same name.
        Method::DELETE => names_uid("/preconditions/uid"),
        // An access review only asks a question.
        Method::POST if request.uri().path().ends_with("accessreviews") => true,
        Method::POST => request.uri().path().ends_with("/eviction") && names_uid("/deleteOptions/preconditions/uid"),
        Method::PATCH => request.headers().get(CONTENT_TYPE).is_some_and(|kind| kind == "application/merge-patch+json"),
        _ => false,
    }
}

/// What the requests to one API server have shown so far.
#[derive(Clone, Debug, Default)]
pub(super) struct History {
    /// Whether the server has ever accepted this process's credential.
    has_worked: bool,
    last_unreachable: Option<Instant>,
    pub(super) outage: Option<Outage>,
}

/// A series of failures with no good answer in between.
#[derive(Clone, Debug)]
pub(super) struct Outage {
    pub(super) since: Instant,
    pub(super) cause: String,
    /// Whether the user has been told.
    pub(super) announced: bool,
    latest: Instant,
}

impl History {
    pub(super) fn answered(&mut self) {
        (self.has_worked, self.outage) = (true, None);
    }

    /// Notes the failure of a request that was sent at `began`.
    pub(super) fn failed(&mut self, failure: &Failure, began: Instant) {
        let now = Instant::now();
        if failure.class == Class::Unreachable {
            self.last_unreachable = Some(now);
        }
        let ongoing = self.outage.take().filter(|outage| began.duration_since(outage.latest) < SAME_OUTAGE);
        let (since, announced) = ongoing.map_or((began, false), |outage| (outage.since, outage.announced));
        self.outage = Some(Outage { since, cause: failure.cause.clone(), announced, latest: now });
    }

    /// What is left of `patience` for a call with no deadline of its own. Calls share it during an
    /// outage, so that ten calls to a dead server do not wait ten times as long.
    pub(super) fn patience_left(&self, patience: Duration) -> Duration {
        let ongoing = self.outage.as_ref().filter(|outage| outage.latest.elapsed() < SAME_OUTAGE);
        let spent = ongoing.map(|outage| outage.since.elapsed()).unwrap_or_default();
        patience.saturating_sub(spent).max(LEAST_PATIENCE.min(patience))
    }

    /// Whether to send a request again. `refusals` counts how often it has been [`Class::Untrusted`].
    pub(super) fn allows_retry(&self, failure: &Failure, repeatable: bool, refusals: u32) -> bool {
        match failure.class {
            Class::Unreachable | Class::Busy => true,
            Class::Uncertain => repeatable,
            // A credential that has worked is probably being renewed. One that never has is probably
            // wrong, and gets one renewal.
            Class::Untrusted => self.has_worked || refusals <= 1,
            Class::Final => {
                failure.status == Some(403) && self.last_unreachable.is_some_and(|at| at.elapsed() < WARM_UP)
            }
        }
    }
}

/// The pause after a request's `failures`th failure. Jitter keeps parallel tests from returning together.
pub(super) fn pause(failures: u32, retry_after: Option<Duration>) -> Duration {
    let backoff = (FIRST_PAUSE * 2u32.pow(failures.clamp(1, 8) - 1)).min(LONGEST_PAUSE);
    retry_after.unwrap_or_default().max(backoff) + (backoff / 4).mul_f64(fastrand::f64())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_write_that_cannot_do_harm_twice_is_repeatable() {
        const JSON: &str = "application/json";
        for (method, path, kind, body, repeatable) in [
            ("GET", "/pods", JSON, "", true),
            ("POST", "/pods", JSON, r#"{"metadata": {"name": "a"}}"#, false),
            ("POST", "/selfsubjectaccessreviews", JSON, "{}", true),
            ("PUT", "/pods/a", JSON, "{}", false),
            ("DELETE", "/pods/a", JSON, r#"{"preconditions": {"uid": "1"}}"#, true),
            ("DELETE", "/pods/a", JSON, r#"{"preconditions": {"uid": null}}"#, false),
            ("DELETE", "/pods", JSON, "", false),
            ("POST", "/pods/a/eviction", JSON, r#"{"deleteOptions": {"preconditions": {"uid": "1"}}}"#, true),
            ("POST", "/pods/a/eviction", JSON, "{}", false),
            ("PATCH", "/pods/a", "application/merge-patch+json", "{}", true),
            ("PATCH", "/pods/a", "application/json-patch+json", "[]", false),
        ] {
            let request = Request::builder().method(method).uri(path).header(CONTENT_TYPE, kind).body(body.into());
            assert_eq!(is_repeatable(&request.unwrap()), repeatable, "{method} {path} {body}");
        }
    }

    #[test]
    fn a_403_is_doubted_only_just_after_the_server_was_away() {
        let (mut history, forbidden) = (History::default(), Failure { status: Some(403), ..Failure::other("no") });
        assert!(!history.allows_retry(&forbidden, true, 0));
        history.failed(&Failure::new(Class::Unreachable, "refused"), Instant::now());
        assert!(history.allows_retry(&forbidden, true, 0));
    }

    #[test]
    fn calls_share_their_patience_until_the_server_answers() {
        let (mut history, patience) = (History::default(), Duration::from_secs(5));
        history.failed(&Failure::new(Class::Uncertain, "silence"), Instant::now() - patience);
        assert_eq!(history.patience_left(patience), LEAST_PATIENCE);
        history.answered();
        assert_eq!(history.patience_left(patience), patience);
    }

    #[test]
    fn a_pause_is_never_shorter_than_the_server_asks() {
        for failures in [1, 5, u32::MAX] {
            assert!(pause(failures, Some(Duration::from_secs(3))) >= Duration::from_secs(3));
            assert!(pause(failures, None) <= LONGEST_PAUSE * 5 / 4);
        }
    }
}
