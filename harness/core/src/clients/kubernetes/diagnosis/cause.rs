//! One reason that Kubernetes gives, and the helpers that the rules share.

use std::fmt;

use serde_json::Value;

use crate::model::fields::{items, text};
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

pub(super) fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

/// The names of the volume claims that `pod` mounts.
pub(super) fn claims_of(pod: &Value) -> impl Iterator<Item = &str> {
    items(&pod["spec"]["volumes"]).iter().filter_map(|volume| volume["persistentVolumeClaim"]["claimName"].as_str())
}

/// When an event last occurred, to the second, in a form that sorts.
pub(super) fn last_seen(event: &Value) -> &str {
    let times = [&event["series"]["lastObservedTime"], &event["lastTimestamp"], &event["eventTime"]];
    times.into_iter().find_map(|time| time.as_str()?.get(..19)).unwrap_or_default()
}

/// The latest event about `object` that is `wanted`. Those of an earlier object with its name do not count.
pub(super) fn latest_event<'a>(
    events: &'a [Value],
    object: &Value,
    wanted: impl Fn(&Value) -> bool,
) -> Option<&'a Value> {
    let about = events.iter().filter(|event| event["involvedObject"]["uid"] == object["metadata"]["uid"]);
    about.filter(|event| wanted(event)).max_by_key(|event| last_seen(event))
}

pub(super) fn is_warning(event: &Value) -> bool {
    event["type"] == "Warning"
}
