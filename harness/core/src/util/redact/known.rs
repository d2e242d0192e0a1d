//! The values that are masked wherever they turn up.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::sync::{LazyLock, Mutex};

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use serde_json::Value;

use crate::util::tether::{self, Message, Notice, Sensitivity};
use crate::util::threads::lock;

/// What stands in the place of a secret.
pub(super) const MASK: &str = "[redacted]";

/// Shorter values would match ordinary text.
const SHORTEST_SECRET: usize = 8;

/// A variable whose name holds one of these is taken to hold a secret.
const SENSITIVE_WORDS: [&str; 9] =
    ["token", "secret", "password", "passwd", "credential", "api_key", "apikey", "access_key", "private_key"];

/// A set of values to mask.
#[derive(Default)]
pub struct Known {
    values: BTreeMap<String, Sensitivity>,
    /// By the least sensitivity that each finds. They are built again after a value is added.
    searchers: BTreeMap<Sensitivity, AhoCorasick>,
}

impl Known {
    /// Adds `value` in each form in which it may be printed: whole, by line, and escaped as JSON.
    /// Says whether that changed anything.
    pub fn add(&mut self, value: &str, sensitivity: Sensitivity) -> bool {
        let (json, mut is_new) = (Value::from(value).to_string(), false);
        let forms = value.lines().chain([value, &json[1..json.len() - 1]]).map(str::trim);
        for form in forms.filter(|form| form.len() >= SHORTEST_SECRET) {
            if self.values.get(form) < Some(&sensitivity) {
                self.values.insert(form.into(), sensitivity);
                is_new = true;
            }
        }
        self.searchers.retain(|_, _| !is_new);
        is_new
    }

    /// `bytes` without the values that are secrets.
    pub fn mask_secrets(&mut self, bytes: &[u8]) -> Vec<u8> {
        mask(
            bytes,
            self.searcher(Sensitivity::Secret).find_overlapping_iter(bytes).map(|value| value.range()).collect(),
        )
    }

    /// How many of the last `bytes` could be the beginning of a secret.
    pub fn unfinished(&self, bytes: &[u8]) -> usize {
        let secrets = self.values.iter().filter(|(_, found)| **found == Sensitivity::Secret);
        let begun = |secret: &[u8]| (1..secret.len()).rfind(|length| bytes.ends_with(&secret[..*length]));
        secrets.filter_map(|(secret, _)| begun(secret.as_bytes())).max().unwrap_or(0)
    }

    /// Finds, in one pass, all the values that are at least this sensitive.
    fn searcher(&mut self, least: Sensitivity) -> AhoCorasick {
        let masked = self.values.iter().filter(|(_, found)| (least..Sensitivity::Name).contains(found));
        let build =
            || AhoCorasick::builder().kind(Some(AhoCorasickKind::ContiguousNFA)).build(masked.map(|(value, _)| value));
        self.searchers.entry(least).or_insert_with(|| build().expect("secrets are far below the size limit")).clone()
    }
}

static KNOWN: LazyLock<Mutex<Known>> = LazyLock::new(|| {
    let mut known = Known::default();
    inherited().for_each(|value| _ = known.add(&value, Sensitivity::Secret));
    Mutex::new(known)
});

/// The secrets in this process's environment.
fn inherited() -> impl Iterator<Item = String> {
    std::env::vars_os().filter_map(|(name, value)| {
        // A path to a secret is no secret, and masking it would hide what a message is about.
        let is_a_file = || Path::new(&value).is_absolute() && Path::new(&value).exists();
        let is_secret = sensitivity_of(&name.to_string_lossy()) == Sensitivity::Secret && !is_a_file();
        is_secret.then(|| value.to_string_lossy().into())
    })
}

/// Tells this process's run of those too, so that it masks them in what the process prints.
pub(crate) fn publish_inherited() {
    inherited().for_each(|value| tether::publish(Message::Notice(Notice::Value(value, Sensitivity::Secret))));
}

/// What the name of a variable says about its value.
pub fn sensitivity_of(variable: &str) -> Sensitivity {
    let name = variable.to_lowercase();
    let is_a_pointer = ["_file", "_path", "_dir", "_name"].iter().any(|ending| name.ends_with(ending));
    let is_secret = SENSITIVE_WORDS.iter().any(|word| name.contains(word)) && !is_a_pointer;
    if is_secret { Sensitivity::Secret } else { Sensitivity::Unknown }
}

/// Treats `value` so from now on: here, in this process's watchdog, and in its run.
pub fn remember(value: &str, sensitivity: Sensitivity) {
    if lock(&KNOWN).add(value, sensitivity) {
        tether::publish(Message::Notice(Notice::Value(value.into(), sensitivity)));
    }
}

/// Takes in a notice from another process.
pub fn take_notice(notice: Notice) {
    match notice {
        Notice::Value(value, sensitivity) => remember(&value, sensitivity),
        Notice::Lost(why) => tether::note_loss(why),
    }
}

pub(super) fn is_name(text: &str) -> bool {
    lock(&KNOWN).values.get(text) == Some(&Sensitivity::Name)
}

/// Where `text` has a known value that is at least this sensitive.
pub(super) fn find(text: &str, least: Sensitivity) -> Vec<Range<usize>> {
    let searcher = lock(&KNOWN).searcher(least);
    searcher.find_overlapping_iter(text).map(|value| value.range()).collect()
}

/// Ranges that overlap become one mask, so that no part of either secret shows.
pub(super) fn mask(bytes: &[u8], mut found: Vec<Range<usize>>) -> Vec<u8> {
    found.sort_by_key(|range| range.start);
    let (mut masked, mut copied) = (Vec::with_capacity(bytes.len()), 0);
    for range in found {
        if range.start >= copied {
            masked.extend_from_slice(&bytes[copied..range.start]);
            masked.extend_from_slice(MASK.as_bytes());
        }
        copied = copied.max(range.end);
    }
    masked.extend_from_slice(&bytes[copied..]);
    masked
}
