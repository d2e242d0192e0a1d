//! Keeps tokens and passwords out of messages and evidence.
//!
//! Text is masked where it has the shape of a secret, or repeats a value that is known to be one.
//! Each pattern makes one pass over the text, so the time is linear in its length.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::ops::Range;
use std::path::Path;
use std::sync::{LazyLock, Mutex};

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use regex::bytes::{Regex, RegexBuilder};
use serde_json::Value;

use super::tether::{self, Message};
use super::threads::lock;

const MASK: &str = "[redacted]";

/// Shorter values would match ordinary text.
const SHORTEST_SECRET: usize = 8;

/// A variable whose name holds one of these is taken to hold a secret.
const SENSITIVE_WORDS: [&str; 7] = ["token", "secret", "password", "passwd", "credential", "api_key", "access_key"];

/// CLI flags whose `KEY=VALUE` may hold a secret under any key.
const SENSITIVE_FLAGS: [&str; 2] = ["--env", "--credential"];

/// Text that is secret as a whole: a private key, or a JWT.
static SECRETS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
    [
        r"-----BEGIN [A-Z ]*PRIVATE KEY-----(?s:.)*?(?:-----END [A-Z ]*PRIVATE KEY-----|$)",
        r"eyJ[\w-]{6,}\.[\w-]{6,}\.[\w-]*",
    ]
    .map(compile)
});

/// Text that announces a secret, such as `Bearer ` or `password=`. It stays, and what follows goes.
struct Prefix {
    pattern: Regex,
    is_part_of_value: fn(u8) -> bool,
    shortest_value: usize,
}

static PREFIXES: LazyLock<[Prefix; 2]> = LazyLock::new(|| {
    [
        Prefix {
            pattern: compile(r"(?i)bearer +|authorization\W{1,8}basic +"),
            is_part_of_value: |byte| byte.is_ascii_alphanumeric() || b"_.~+/=-".contains(&byte),
            shortest_value: 8,
        },
        Prefix {
            pattern: compile(
                r#"(?i)(?:token|secret|passw(?:or)?d|credentials?|(?:api|access|private)[_-]?key)(?:\\?["'] ?[:=] ?| ?= ?|: )\\?["']?"#,
            ),
            is_part_of_value: |byte| !byte.is_ascii_whitespace() && !b"\"'\\,&".contains(&byte),
            shortest_value: 4,
        },
    ]
});

fn compile(pattern: &str) -> Regex {
    RegexBuilder::new(pattern).unicode(false).build().expect("the pattern is valid")
}

/// The values that are known to be secret.
#[derive(Default)]
struct Known {
    values: BTreeSet<String>,
    /// Finds them all in one pass. It is built again after a value is added.
    searcher: Option<AhoCorasick>,
}

impl Known {
    /// Adds `secret` in each form in which it may be printed: whole, by line, and escaped as JSON.
    fn add(&mut self, secret: &str) -> bool {
        let (before, json) = (self.values.len(), Value::from(secret).to_string());
        let forms = secret.lines().chain([secret, &json[1..json.len() - 1]]).map(str::trim);
        self.values.extend(forms.filter(|form| form.len() >= SHORTEST_SECRET).map(String::from));
        let is_new = self.values.len() > before;
        self.searcher.take_if(|_| is_new);
        is_new
    }

    fn searcher(&mut self) -> AhoCorasick {
        let build = || AhoCorasick::builder().kind(Some(AhoCorasickKind::ContiguousNFA)).build(&self.values);
        self.searcher.get_or_insert_with(|| build().expect("secrets are far below the size limit")).clone()
    }
}

static KNOWN: LazyLock<Mutex<Known>> = LazyLock::new(|| {
    let mut known = Known::default();
    for (name, value) in std::env::vars_os() {
        // A path to a secret is no secret, and masking it would hide what a message is about.
        let is_a_file = Path::new(&value).is_absolute() && Path::new(&value).exists();
        if is_sensitive(&name.to_string_lossy()) && !is_a_file {
            known.add(&value.to_string_lossy());
        }
    }
    Mutex::new(known)
});

fn is_sensitive(name: &str) -> bool {
    let name = name.to_lowercase();
    SENSITIVE_WORDS.iter().any(|word| name.contains(word))
        && !["_file", "_path", "_dir"].iter().any(|ending| name.ends_with(ending))
}

/// Masks `secret` from now on, here and in this process's watchdog.
pub(crate) fn remember(secret: &str) {
    if lock(&KNOWN).add(secret) {
        tether::publish(Message::Secret(secret.into()));
    }
}

/// `text` without tokens, keys and passwords.
pub fn redact(text: &str) -> String {
    let known = lock(&KNOWN).searcher();
    let mut found: Vec<_> = known.find_overlapping_iter(text).map(|secret| secret.range()).collect();
    found.extend(SECRETS.iter().flat_map(|pattern| pattern.find_iter(text.as_bytes())).map(|secret| secret.range()));
    PREFIXES.iter().for_each(|prefix| prefix.find_values(text.as_bytes(), &mut found));
    found.sort_by_key(|range| range.start);

    // Ranges that overlap become one mask, so that no part of either secret shows.
    let (mut masked, mut copied) = (String::with_capacity(text.len()), 0);
    for range in found {
        if range.start >= copied {
            masked.extend([&text[copied..range.start], MASK]);
        }
        copied = copied.max(range.end);
    }
    masked + &text[copied..]
}

impl Prefix {
    fn find_values(&self, text: &[u8], found: &mut Vec<Range<usize>>) {
        let mut from = 0;
        while let Some(prefix) = self.pattern.find_at(text, from) {
            let length = text[prefix.end()..].iter().take_while(|byte| (self.is_part_of_value)(**byte)).count();
            from = prefix.end();
            if length >= self.shortest_value {
                found.push(from..from + length);
                from += length;
            }
        }
    }
}

/// The words of a command line without secrets. The secrets that it sets are masked from now on.
pub fn redact_arguments(arguments: impl Iterator<Item = impl AsRef<OsStr>>) -> Vec<String> {
    let arguments: Vec<_> = arguments.map(|argument| argument.as_ref().to_string_lossy().into_owned()).collect();
    let without_value = |(index, argument): (usize, &String)| {
        let follows_flag = index > 0 && SENSITIVE_FLAGS.contains(&arguments[index - 1].as_str());
        let inline = SENSITIVE_FLAGS.iter().find_map(|flag| argument.strip_prefix(flag)?.strip_prefix('='));
        let Some(pair) = inline.or(follows_flag.then_some(argument)) else { return argument.clone() };
        let Some((_, value)) = pair.split_once('=') else {
            // `--credential KEY` takes the value from the environment.
            std::env::vars_os()
                .filter(|(name, _)| name == pair)
                .for_each(|(_, value)| remember(&value.to_string_lossy()));
            return argument.clone();
        };
        remember(value);
        format!("{}{MASK}", &argument[..argument.len() - value.len()])
    };
    // Every flag is read first, as an earlier word may repeat the secret of a later one.
    let words: Vec<_> = arguments.iter().enumerate().map(without_value).collect();
    words.iter().map(|word| redact(word)).collect()
}

/// Masks every environment value in a Kubernetes object, and drops the fields that repeat them.
///
/// The values that a user may have set are masked from now on, in container logs too.
pub(crate) fn redact_object(object: &mut Value) {
    mask_variables(object);
    mask_strings(object);
}

fn mask_variables(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(mask_variables),
        Value::Object(fields) => {
            fields.remove("managedFields");
            fields.remove("kubectl.kubernetes.io/last-applied-configuration");
            for variable in fields.get_mut("env").and_then(Value::as_array_mut).into_iter().flatten() {
                let (Some(name), Some(text)) = (variable["name"].as_str(), variable["value"].as_str()) else {
                    continue;
                };
                // OpenShell's own variables hold names and ids, which the evidence must still show.
                if is_sensitive(name) || !name.starts_with("OPENSHELL_") {
                    remember(text);
                }
                variable["value"] = MASK.into();
            }
            fields.values_mut().for_each(mask_variables);
        }
        _ => {}
    }
}

fn mask_strings(value: &mut Value) {
    match value {
        Value::String(text) => *text = redact(text),
        Value::Array(items) => items.iter_mut().for_each(mask_strings),
        Value::Object(fields) => fields.values_mut().for_each(mask_strings),
        _ => {}
    }
}

#[cfg(test)]
mod tests;
