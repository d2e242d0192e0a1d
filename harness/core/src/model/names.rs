//! Run ids, and the generated names that say which run a sandbox belongs to.
//!
//! A generated name is `e2e-`, the run's id, `-`, six random characters and two check characters.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

const RUN_LENGTH: usize = 6;
const RANDOM_LENGTH: usize = 6;
const CHECK_LENGTH: usize = 2;
const LONGEST_NAME: usize = 19;

/// The six characters that a run puts into every name that it generates.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RunId(String);

impl RunId {
    /// A fresh id.
    pub fn random() -> Self {
        Self(random(RUN_LENGTH))
    }

    /// The run that generated `name`. A name that a person wrote fails the check, and gives `None`.
    pub fn of(name: &str) -> Option<Self> {
        let run = Self::suggested_by(name)?;
        let (body, check) = name.split_at(name.len() - CHECK_LENGTH);
        (check == check_characters(body)).then_some(run)
    }

    /// The run that `name` points to if only its shape is considered.
    ///
    /// People write such names too, as in `e2e-upload-symlinks`, so this alone never permits a delete.
    pub fn suggested_by(name: &str) -> Option<Self> {
        let (run, suffix) = name.strip_prefix("e2e-")?.split_once('-')?;
        (is_word(run, RUN_LENGTH) && is_word(suffix, RANDOM_LENGTH + CHECK_LENGTH)).then(|| Self(run.into()))
    }

    /// The run whose id `token` begins with, as a claim's token does.
    pub(crate) fn of_token(token: &str) -> Option<Self> {
        token.get(..RUN_LENGTH)?.parse().ok()
    }

    /// The id.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The name of the run's Lease, and of a gateway or a cluster that its lane makes.
    pub fn resource_name(&self) -> String {
        format!("sandbox-e2e-{self}")
    }

    /// A fresh name for a sandbox, a workspace or a provider.
    pub fn new_name(&self) -> String {
        let body = format!("e2e-{self}-{}", random(RANDOM_LENGTH));
        format!("{body}{}", check_characters(&body))
    }

    /// A fresh token for a claim of this run.
    pub(crate) fn new_token(&self) -> String {
        format!("{self}{}", random(RANDOM_LENGTH))
    }
}

impl FromStr for RunId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let id = text.trim().to_lowercase();
        is_word(&id, RUN_LENGTH).then_some(Self(id)).ok_or_else(|| {
            format!("`{text}` is not a run id, which is the 6 letters and digits after `e2e-` in a sandbox's name")
        })
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Random lower-case letters and digits.
///
/// The seed comes from the system. `fastrand`'s own generator starts from the clock, which two
/// processes can read at the same instant, and a test may have seeded it.
pub fn random(length: usize) -> String {
    use std::hash::{BuildHasher, RandomState};
    let mut rng = fastrand::Rng::with_seed(RandomState::new().hash_one(()));
    (0..length).map(|_| rng.digit(36)).collect()
}

/// A digit and then a letter, so that neither a word nor a number can pass. Stored names depend on
/// this function, so it must never change.
fn check_characters(body: &str) -> String {
    let sum = body.bytes().fold(0, |sum, byte| (sum * 37 + u32::from(byte)) % 260);
    format!("{}{}", sum / 26, char::from(b'a' + (sum % 26) as u8))
}

fn is_word(text: &str, length: usize) -> bool {
    text.len() == length && is_dns_label(text) && !text.contains('-')
}

pub(crate) fn is_dns_label(text: &str) -> bool {
    (1..=63).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-')
        && text.trim_matches('-') == text
}

/// Refuses a name that no gateway takes, before the CLI can mistake it for a flag such as `--all`.
pub fn check(name: &str) -> Result<()> {
    if name.len() <= LONGEST_NAME && is_dns_label(name) && !name.contains("--") {
        return Ok(());
    }
    Err(Error::Invalid(format!(
        "{name:?} is not a sandbox name: use at most {LONGEST_NAME} lower-case letters, digits and single inner hyphens"
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_generated_name_is_valid_and_names_its_run() {
        let run = RunId::random();
        let name = run.new_name();
        check(&name).unwrap();
        assert_eq!(RunId::of(&name), Some(run));
    }

    #[test]
    fn names_that_people_choose_belong_to_no_run() {
        for name in ["e2e-lbl-dev-back", "e2e-sparse-enrich", "e2e-abc123-abcd-fgh", "x2e-abc123-abcdefgh"] {
            assert_eq!(RunId::of(name), None, "{name}");
        }
    }

    #[test]
    fn a_name_of_the_generated_shape_only_suggests_a_run() {
        for name in ["e2e-upload-symlinks", "e2e-policy-00000001", "e2e-4k2p9x-7fq1a0zz"] {
            assert_eq!((RunId::of(name), RunId::suggested_by(name).unwrap().0), (None, name[4..10].into()));
        }
    }

    #[test]
    fn the_check_characters_never_change() {
        assert_eq!(check_characters("e2e-4k2p9x-7fq1a0"), "5s");
    }

    #[test]
    fn a_name_cannot_be_a_flag_or_a_path() {
        for name in ["--all", "", "a--b", "Alpha", "../x", "a b", "aaaaaaaaaaaaaaaaaaaa"] {
            assert!(check(name).is_err(), "{name}");
        }
    }

    #[test]
    fn a_seeded_test_still_gets_fresh_names() {
        let [first, second] = [7, 7].map(|seed| {
            fastrand::seed(seed);
            random(8)
        });
        assert_ne!(first, second);
    }
}
