//! The secrets that are masked wherever they turn up, and the names that never are.

use std::collections::{BTreeMap, HashSet};
use std::ops::{Bound, Range};
use std::sync::{Arc, LazyLock, Mutex};

use super::{Found, escapes, rule};
use crate::util::notices::{self, Message, Notice};
use crate::util::threads::lock;

/// Shorter words and numbers would match ordinary text.
const SHORTEST_WORD: usize = 8;

/// The same for a value that mixes letters with other characters, as `hunter2` does.
const SHORTEST_MIX: usize = 6;

/// No gateway takes a longer name.
const LONGEST_NAME: usize = 63;

const FILTER_BITS: u32 = 20;

static KNOWN: LazyLock<Mutex<Known>> = LazyLock::new(|| {
    let mut known = Known::default();
    inherited().for_each(|(variable, value)| _ = known.add(&value, Some(&variable)));
    Mutex::new(known)
});

/// A test may bring a new secret with each command, so neither adding one nor searching may cost more as they
/// mount up. That rules out an automaton such as Aho-Corasick's, which has to be built again each time.
#[derive(Default)]
struct Known {
    /// Each form of each secret, with the variable that held it.
    forms: BTreeMap<Vec<u8>, Option<Arc<str>>>,
    /// By [`filter_index`], whether any form may begin so. It spares nearly every lookup.
    filter: Vec<bool>,
    longest: usize,
    names: HashSet<Vec<u8>>,
}

impl Known {
    /// Says whether the secret is new.
    fn add(&mut self, secret: &str, variable: Option<&str>) -> bool {
        let is_known =
            self.forms.get(secret.trim().as_bytes()).is_some_and(|held| held.is_some() || variable.is_none());
        if is_known || !is_distinctive(secret.trim()) {
            return false;
        }
        let variable = variable.map(Arc::from);
        self.filter.resize(1 << FILTER_BITS, false);
        for form in escapes::forms(secret).into_iter().filter(|form| is_distinctive(form)) {
            self.filter[filter_index(form.as_bytes())] = true;
            self.longest = self.longest.max(form.len());
            let held = self.forms.entry(form.into()).or_default();
            *held = held.take().or(variable.clone());
        }
        true
    }

    fn find(&self, text: &[u8]) -> Vec<Found> {
        let mut found = Vec::new();
        if self.forms.is_empty() {
            return found;
        }
        for start in 0..text.len().saturating_sub(SHORTEST_MIX - 1) {
            if self.filter[filter_index(&text[start..])]
                && let Some((form, variable)) = self.longest_at_start_of(&text[start..])
            {
                found.push(Found { range: start..start + form.len(), variable: variable.clone() });
            }
        }
        found
    }

    /// A form that `text` begins with sorts before `text`, and so does every longer one that `text` begins with.
    fn longest_at_start_of(&self, mut text: &[u8]) -> Option<(&Vec<u8>, &Option<Arc<str>>)> {
        while text.len() >= SHORTEST_MIX {
            let (form, variable) =
                self.forms.range::<[u8], _>((Bound::Unbounded, Bound::Included(text))).next_back()?;
            let common = form.iter().zip(text).take_while(|(ours, theirs)| ours == theirs).count();
            if common == form.len() {
                return Some((form, variable));
            }
            text = &text[..common];
        }
        None
    }

    fn could_continue(&self, ending: &[u8]) -> bool {
        let mut later = self.forms.range::<[u8], _>((Bound::Excluded(ending), Bound::Unbounded));
        later.next().is_some_and(|(form, _)| form.starts_with(ending))
    }

    fn is_within_a_name(&self, text: &[u8], range: &Range<usize>) -> bool {
        let is_part = |byte: &&u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || **byte == b'-';
        let before = text[..range.start].iter().rev().take(LONGEST_NAME).take_while(is_part).count();
        let after = text[range.end..].iter().take(LONGEST_NAME).take_while(is_part).count();
        let (start, end) = (range.start - before, range.end + after);
        // Kubernetes objects are named `WORKSPACE--NAME`.
        let workspace = text[start..range.start].windows(2).rposition(|pair| pair == b"--").map_or(0, |at| at + 2);
        self.names.contains(&text[start + workspace..end])
    }
}

fn filter_index(text: &[u8]) -> usize {
    (u32::from_le_bytes([text[0], text[1], text[2], text[3]]).wrapping_mul(0x9e37_79b1) >> (32 - FILTER_BITS)) as usize
}

fn is_distinctive(text: &str) -> bool {
    let is_a_mix = text.contains(char::is_alphabetic) && text.contains(|c: char| !c.is_alphabetic());
    text.len() >= if is_a_mix { SHORTEST_MIX } else { SHORTEST_WORD }
}

/// The secrets in this process's environment. Only their variables' names count here, because a CI job
/// inherits many random values that a reader needs, such as a commit's hash.
fn inherited() -> impl Iterator<Item = (String, String)> {
    let variables =
        std::env::vars_os().map(|(name, value)| [name, value].map(|text| text.to_string_lossy().into_owned()));
    variables
        .map(<(String, String)>::from)
        .filter(|(name, value)| rule::suggests_a_secret(name) && !rule::is_a_file(value))
}

/// Tells this process's run of those too, so that it masks them in what the process prints.
pub(crate) fn publish_inherited() {
    for (variable, value) in inherited() {
        notices::publish(Message::Notice(Notice::Secret { value, variable: Some(variable) }));
    }
}

/// Masks `value` from now on: here, in this process's watchdog, and in its run. The mask names `variable`.
pub fn remember_secret(value: &str, variable: Option<&str>) {
    let variable =
        variable.filter(|name| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte)));
    if lock(&KNOWN).add(value, variable) {
        notices::publish(Message::Notice(Notice::Secret { value: value.into(), variable: variable.map(String::from) }));
    }
}

/// Keeps the `name` of a sandbox, a workspace or a provider legible from now on, in the same three places.
pub fn remember_name(name: &str) {
    if lock(&KNOWN).names.insert(name.into()) {
        notices::publish(Message::Notice(Notice::Name(name.into())));
    }
}

/// Takes in a notice from another process.
pub fn take_notice(notice: Notice) {
    match notice {
        Notice::Secret { value, variable } => remember_secret(&value, variable.as_deref()),
        Notice::Name(name) => remember_name(&name),
        Notice::Lost(why) => notices::note_loss(why),
    }
}

/// Where `text` has a known secret.
pub(super) fn find(text: &[u8]) -> Vec<Found> {
    lock(&KNOWN).find(text)
}

/// Drops what was `found` within a name.
pub(super) fn spare_names(text: &[u8], found: &mut Vec<Found>) {
    let known = lock(&KNOWN);
    found.retain(|found| !known.is_within_a_name(text, &found.range));
}

/// How many of the last bytes of `text` could be the beginning of a known secret.
pub(super) fn unfinished(text: &[u8]) -> usize {
    let known = lock(&KNOWN);
    (1..=text.len().min(known.longest)).rfind(|length| known.could_continue(&text[text.len() - length..])).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_search_agrees_with_a_plain_one() {
        for seed in 0..300 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut word =
                |length: Range<usize>| String::from_iter((0..rng.usize(length)).map(|_| rng.char('a'..='b')));
            let (mut known, text) = (Known::default(), word(0..200));
            (0..20).for_each(|_| _ = known.add(&word(8..12), None));

            let longest = |start: usize| {
                let here = known.forms.keys().filter(|form| text.as_bytes()[start..].starts_with(form));
                Some(start..start + here.map(Vec::len).max()?)
            };
            let found = Vec::from_iter(known.find(text.as_bytes()).into_iter().map(|found| found.range));
            assert_eq!(found, Vec::from_iter((0..text.len()).filter_map(longest)), "seed {seed}");
        }
    }
}
