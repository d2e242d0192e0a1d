//! Keeping tokens out of messages and evidence.
//!
//! Text is masked where it has a known shape, or repeats a value that is known to be secret.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::sync::{LazyLock, Mutex};

use regex_lite::Regex;
use serde_json::Value;

use crate::util::threads::lock;

const MASK: &str = "[redacted]";

/// Shorter values would match ordinary text.
const SHORTEST_SECRET: usize = 8;

const SENSITIVE_WORDS: [&str; 7] = ["token", "secret", "password", "passwd", "credential", "api_key", "access_key"];

/// CLI flags whose `KEY=VALUE` may hold a secret under any key.
const SENSITIVE_FLAGS: [&str; 2] = ["--env", "--credential"];

/// Each pattern comes with words that any match holds, because most text holds none of them.
static SHAPES: LazyLock<[(&[&str], Regex); 4]> = LazyLock::new(|| {
    let shapes: [(&[&str], &str); 4] = [
        (&["private key"], r"()-----BEGIN [A-Z ]*PRIVATE KEY-----[\s\S]*?(?:-----END [A-Z ]*PRIVATE KEY-----|$)"),
        (&["eyj"], r"()eyJ[\w-]{6,}\.[\w-]{6,}\.[\w-]*"),
        (&["bearer", "authorization"], r"(?i)(bearer +|authorization\W+basic +)[\w.~+/=-]{8,}"),
        (
            &["token", "secret", "passw", "credential", "key"],
            r#"(?i)((?:token|secret|passw(?:or)?d|credentials?|(?:api|access|private)[_-]?key)(?:\\?["'] ?[:=] ?| ?= ?|: )\\?["']?)[^\s"'\\,&]{4,}"#,
        ),
    ];
    shapes.map(|(words, pattern)| (words, Regex::new(pattern).expect("the pattern is valid")))
});

static KNOWN: LazyLock<Mutex<BTreeSet<String>>> = LazyLock::new(|| {
    let variables = std::env::vars_os().map(|(name, value)| (name.display().to_string(), value.display().to_string()));
    let secrets = variables.filter(|(name, value)| is_sensitive(name) && may_be_secret(value));
    Mutex::new(secrets.map(|(_, value)| value.trim().to_owned()).collect())
});

fn is_sensitive(name: &str) -> bool {
    let name = name.to_lowercase();
    SENSITIVE_WORDS.iter().any(|word| name.contains(word))
}

/// A path to a secret is no secret, and masking it would hide what a message is about.
fn may_be_secret(value: &str) -> bool {
    value.trim().len() >= SHORTEST_SECRET && !value.starts_with('/')
}

fn remember(value: &str) {
    if may_be_secret(value) {
        lock(&KNOWN).insert(value.to_owned());
    }
}

/// `text` without tokens, keys and passwords.
pub fn redact(text: &str) -> String {
    let mut text = lock(&KNOWN).iter().rev().fold(text.to_owned(), |text, secret| text.replace(secret, MASK));
    let lower = text.to_lowercase();
    for (_, shape) in SHAPES.iter().filter(|(words, _)| words.iter().any(|word| lower.contains(word))) {
        text = shape.replace_all(&text, format!("${{1}}{MASK}")).into_owned();
    }
    text
}

/// The words of a command line without secrets. Those that it sets are masked from now on.
pub fn redact_arguments(arguments: impl Iterator<Item = impl AsRef<OsStr>>) -> Vec<String> {
    let mut after_flag = false;
    let mask = |argument: String| {
        let inline = SENSITIVE_FLAGS.iter().find_map(|flag| argument.strip_prefix(flag)?.strip_prefix('='));
        let pair = inline.or(std::mem::take(&mut after_flag).then_some(&argument));
        after_flag = SENSITIVE_FLAGS.contains(&argument.as_str());
        match pair.and_then(|pair| pair.split_once('=')) {
            Some((_, value)) => {
                remember(value);
                format!("{}{MASK}", &argument[..argument.len() - value.len()])
            }
            None => redact(&argument),
        }
    };
    arguments.map(|argument| argument.as_ref().to_string_lossy().into_owned()).map(mask).collect()
}

/// Masks every environment value in a Kubernetes object, and drops the fields that repeat them.
pub(crate) fn redact_object(value: &mut Value) {
    match value {
        Value::String(text) => *text = redact(text),
        Value::Array(items) => items.iter_mut().for_each(redact_object),
        Value::Object(fields) => {
            fields.remove("managedFields");
            fields.remove("kubectl.kubernetes.io/last-applied-configuration");
            for variable in fields.get_mut("env").and_then(Value::as_array_mut).into_iter().flatten() {
                let Some(text) = variable["value"].as_str() else { continue };
                if variable["name"].as_str().is_some_and(is_sensitive) {
                    remember(text);
                }
                variable["value"] = MASK.into();
            }
            fields.values_mut().for_each(redact_object);
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn known_shapes_are_masked() {
        for (text, masked) in [
            ("jwt eyJhbGciOiJFZERTQSJ9.eyJzdWIiOiJ4In0.c2ln end", "jwt [redacted] end"),
            ("Authorization: Bearer sha256~abcdefgh", "Authorization: Bearer [redacted]"),
            ("GITHUB_TOKEN=ghp_abc123 x", "GITHUB_TOKEN=[redacted] x"),
            (r#"{"password": "hunter2!"}"#, r#"{"password": "[redacted]"}"#),
            ("a\n-----BEGIN EC PRIVATE KEY-----\nMHc\n-----END EC PRIVATE KEY-----\nb", "a\n[redacted]\nb"),
        ] {
            assert_eq!(redact(text), masked);
        }
    }

    #[test]
    fn ordinary_text_is_left_alone() {
        for text in ["Secret os-sandbox-1 is still terminating", "secrets were not audited", "test token::refreshes"] {
            assert_eq!(redact(text), text);
        }
    }

    #[test]
    fn a_value_that_a_flag_sets_is_masked_wherever_it_turns_up() {
        let words = redact_arguments(["create", "--env", "DB=correct-horse", "--env=PIN=12", "--label", "a=b"].iter());
        assert_eq!(words, ["create", "--env", "DB=[redacted]", "--env=PIN=[redacted]", "--label", "a=b"]);
        assert_eq!(redact("connecting with correct-horse"), "connecting with [redacted]");
    }

    #[test]
    fn an_object_loses_its_environment_values() {
        let mut pod = json!({
            "metadata": { "annotations": { "kubectl.kubernetes.io/last-applied-configuration": "x" } },
            "spec": { "containers": [{ "env": [{ "name": "A", "value": "x" }, { "name": "B", "valueFrom": {} }] }] },
        });
        redact_object(&mut pod);
        let env = json!([{ "name": "A", "value": MASK }, { "name": "B", "valueFrom": {} }]);
        assert_eq!(pod, json!({ "metadata": { "annotations": {} }, "spec": { "containers": [{ "env": env }] } }));
    }
}
