//! Why a request failed, in words, and whether the API server may have acted on it.

use std::error::Error;
use std::io;
use std::time::{Duration, SystemTime};

use http::header::{LOCATION, RETRY_AFTER};
use http::response::Parts;
use serde_json::Value;

use super::access::{Session, tls_advice};
use crate::util::deadline::brief;
use crate::util::redact::redact;

/// How much is quoted of an answer that is not the API server's own, such as a proxy's HTML page.
const MOST_QUOTED_CHARS: usize = 300;

/// What is known about a failed request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Class {
    /// No connection could be opened, so nothing was sent.
    Unreachable,
    /// The server turned the request away unread: 429, or 503 with `Retry-After`.
    Busy,
    /// The answer was lost or late, or was a server error. A write may have been applied.
    Uncertain,
    /// There is no usable credential, or one side refused the other's. Nothing was applied.
    Untrusted,
    /// The server's considered answer, such as 403, 404 or 409, or a request that makes no sense.
    Final,
}

/// A request's failure. `Cluster` adds what the request was for.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{cause}")]
pub(super) struct Failure {
    pub(super) class: Class,
    pub(super) status: Option<u16>,
    pub(super) cause: String,
    pub(super) retry_after: Option<Duration>,
}

impl Failure {
    pub(super) fn new(class: Class, cause: impl ToString) -> Self {
        Self { class, status: None, cause: cause.to_string(), retry_after: None }
    }

    pub(super) fn other(cause: impl ToString) -> Self {
        Self::new(Class::Final, cause)
    }

    /// For an answer with a status of 300 or more.
    pub(super) fn of_answer(head: &Parts, body: &[u8], session: &Session) -> Self {
        let header = |name| head.headers.get(name).and_then(|value| value.to_str().ok());
        let (status, retry_after) = (head.status.as_u16(), header(RETRY_AFTER).and_then(parse_retry_after));
        let mut cause = quote(body).unwrap_or_else(|| head.status.to_string());
        let class = match status {
            300..=399 => {
                let target = header(LOCATION).and_then(|url| url.split('?').next()).unwrap_or("another address");
                cause =
                    format!("`server` redirects to {target}; log in there, or set `server` to the API server's URL");
                Class::Final
            }
            401 => {
                cause += &match session.credential {
                    Some(field) => format!(": the server refuses the user's `{field}`; log in again"),
                    None => ": no credential was sent; the context needs a user with one, and an https `server`".into(),
                };
                Class::Untrusted
            }
            429 => Class::Busy,
            503 if retry_after.is_some() => Class::Busy,
            408 | 500 | 502..=504 | 507 | 520.. => Class::Uncertain,
            _ => Class::Final,
        };
        Self { class, status: Some(status), cause: redact(&cause), retry_after }
    }

    /// For a request that got no answer, or only part of one.
    pub(super) fn of_connection(error: &(dyn Error + 'static), session: &Session) -> Self {
        if let Some(advice) = chain(error).find_map(|cause| tls_advice(cause.downcast_ref()?)) {
            return Self::new(Class::Untrusted, advice);
        }
        let (root, destination) = (root_cause(error), &session.destination);
        if !error.downcast_ref().is_some_and(hyper_util::client::legacy::Error::is_connect) {
            return Self::new(Class::Uncertain, format!("the connection to {destination} broke: {root}"));
        }
        // hyper does not export the errors of its proxy connectors.
        let wants_password = ["authorization required", "credentials not accepted", "authentication"];
        let class =
            if wants_password.iter().any(|words| root.contains(words)) { Class::Untrusted } else { Class::Unreachable };
        Self::new(class, format!("cannot connect to {destination}: {root}"))
    }
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        if let Some(failure) = chain(&error).find_map(|cause| cause.downcast_ref::<Self>()) {
            return failure.clone();
        }
        match &error {
            kube::Error::Api(status) => Self { status: Some(status.code), ..Self::other(status.message.trim()) },
            kube::Error::SerdeError(cause) if !cause.is_data() => {
                Self::other("the answer is not JSON; check that `server` is the API server's URL, not a web page's")
            }
            _ => Self::other(root_cause(&error)),
        }
    }
}

pub(super) fn server_silence(waited: Duration) -> String {
    format!("the API server did not answer within {}", brief(waited))
}

/// `error` and its causes. An I/O error's `source` skips the error that it wraps, so this unwraps it.
fn chain<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |error| match error.downcast_ref::<io::Error>() {
        Some(io) => io.get_ref().map(|inner| inner as _),
        None => (*error).source(),
    })
}

fn root_cause(error: &(dyn Error + 'static)) -> String {
    let is_cut = |cause: &io::Error| cause.kind() == io::ErrorKind::UnexpectedEof;
    // rustls says this at length, with a link to its manual.
    if chain(error).filter_map(|cause| cause.downcast_ref()).any(is_cut) {
        return "the other side closed it".into();
    }
    redact(&chain(error).last().unwrap_or(error).to_string())
}

/// The message of a Status object, or else the start of the text.
fn quote(body: &[u8]) -> Option<String> {
    if let Ok(status) = serde_json::from_slice::<Value>(body)
        && let Some(message) = status["message"].as_str().filter(|message| !message.is_empty())
    {
        return Some(message.trim().into());
    }
    let text = redact(&String::from_utf8_lossy(body));
    let words = text.split_whitespace().collect::<Vec<_>>().join(" ");
    (!words.is_empty()).then(|| words.chars().take(MOST_QUOTED_CHARS).collect())
}

/// The API server sends seconds. A proxy in front of it may send a date.
fn parse_retry_after(text: &str) -> Option<Duration> {
    if let Ok(seconds) = text.trim().parse::<u32>() {
        return Some(Duration::from_secs(seconds.into()));
    }
    let date = k8s_openapi::jiff::fmt::rfc2822::parse(text.trim()).ok()?;
    Some(SystemTime::from(date.timestamp()).duration_since(SystemTime::now()).unwrap_or_default())
}
