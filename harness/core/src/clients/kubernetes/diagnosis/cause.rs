//! One reason that Kubernetes gives, and the helpers that the rules share.

use std::fmt;

use k8s_openapi::api::core::v1::Event;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::model::fields::text;
use crate::util::redact::redact;
use crate::util::text::strip_ansi;

const MOST_CHARS: usize = 400;

/// Whether waiting is likely to help.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outlook {
    /// It often passes, as a busy node or a slow volume does.
    MayMend,
    /// It passes only if somebody steps in, as with an image that cannot be pulled.
    RarelyMends,
    /// It cannot pass, as with an image name that is not valid.
    NeverMends,
}

/// One reason why something does not come up. It prints as one line, with secrets masked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cause {
    /// Whether waiting is likely to help.
    pub outlook: Outlook,
    text: String,
    /// For a crash, the container whose log says more.
    pub(super) crashed: Option<Crashed>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Crashed {
    pub(super) container: String,
    /// Whether it is running again, so that the crash is in its previous log.
    pub(super) restarted: bool,
}

impl Cause {
    pub(super) fn new(outlook: Outlook, text: impl AsRef<str>) -> Self {
        Self { outlook, text: one_line(text.as_ref()), crashed: None }
    }

    pub(super) fn add_last_line_of(&mut self, log: &str) {
        let log = redact(&strip_ansi(log));
        if let Some(line) = log.lines().rfind(|line| !line.trim().is_empty()) {
            self.text += &format!("; its last log line: {}", one_line(line));
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// Masks before it cuts, so that the cut cannot expose half a secret.
pub(super) fn one_line(text: &str) -> String {
    let line = redact(text).split_whitespace().collect::<Vec<_>>().join(" ");
    let line = line.trim_end_matches([':', ' ']);
    match line.char_indices().nth(MOST_CHARS) {
        Some((end, _)) => format!("{}...", &line[..end]),
        None => line.into(),
    }
}

/// When an event last occurred, in seconds since 1970.
pub(super) fn last_seen(event: &Event) -> Option<i64> {
    let of_series = event.series.as_ref().and_then(|series| series.last_observed_time.as_ref()).map(|time| time.0);
    let last = event.last_timestamp.as_ref().map(|time| time.0);
    let first = event.event_time.as_ref().map(|time| time.0);
    of_series.or(last).or(first).map(|time| time.as_second())
}

/// The latest event about `object` that is `wanted`. Those of an earlier object with its name do not count.
pub(super) fn latest_event<'a>(
    events: &'a [Event],
    object: &ObjectMeta,
    wanted: impl Fn(&Event) -> bool,
) -> Option<&'a Event> {
    let about = events.iter().filter(|event| event.involved_object.uid == object.uid);
    about.filter(|event| wanted(event)).max_by_key(|event| last_seen(event))
}

pub(super) fn is_warning(event: &Event) -> bool {
    text(&event.type_) == "Warning"
}
