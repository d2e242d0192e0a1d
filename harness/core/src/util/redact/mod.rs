//! Keeps tokens and passwords out of messages and evidence.
//!
//! Text is masked where it leaves: for a file, the terminal or an error. Every exit applies the same rule, and
//! no verdict or lookup reads masked text. The time is linear in the text's length.
//!
//! A credential is a secret. So is a value whose variable's name suggests it, or that looks random.

mod escapes;
mod known;
mod rule;
mod shapes;
mod stream;

use std::ffi::OsStr;
use std::ops::Range;
use std::sync::Arc;

use serde_json::Value;

pub(crate) use self::known::publish_inherited;
pub use self::known::{remember_name, remember_secret, take_notice};
pub use self::rule::suggests_a_secret;
pub use self::stream::StreamMasker;

/// The CLI's flags that take `KEY=VALUE`, each with whether the value is a secret under any key.
const PAIR_FLAGS: [(&str, bool); 3] = [("--env", false), ("--credential", true), ("--material", true)];

/// The place of a secret in a text.
struct Found {
    range: Range<usize>,
    /// The variable that held it.
    variable: Option<Arc<str>>,
}

impl From<Range<usize>> for Found {
    fn from(range: Range<usize>) -> Self {
        Self { range, variable: None }
    }
}

/// `text` without tokens, keys and passwords. Masking it again changes nothing.
pub fn redact(text: &str) -> String {
    mask_text(text, find(text.as_bytes()))
}

/// Like [`redact`], for a file that need not be text. No other byte changes.
pub(crate) fn redact_bytes(bytes: &[u8]) -> Vec<u8> {
    mask(bytes, find(bytes))
}

fn find(text: &[u8]) -> Vec<Found> {
    let mut found = known::find(text);
    found.extend(shapes::find(text).into_iter().map(Found::from));
    spare_legible(text, found)
}

/// What was `found`, apart from names and from the masks of an earlier exit.
fn spare_legible(text: &[u8], mut found: Vec<Found>) -> Vec<Found> {
    if found.is_empty() {
        return found;
    }
    known::spare_names(text, &mut found);
    let masks = shapes::find_masks(text);
    found.retain(|Found { range, .. }| {
        let begun = masks.partition_point(|mask| mask.start <= range.start);
        masks[..begun].last().is_none_or(|mask| mask.end < range.end)
    });
    found
}

/// Places that overlap become one mask, so that no part of either secret shows.
fn mask(text: &[u8], mut found: Vec<Found>) -> Vec<u8> {
    found.sort_by_key(|found| (found.range.start, found.variable.is_none()));
    let (mut masked, mut copied) = (Vec::with_capacity(text.len()), 0);
    for Found { range, variable } in found {
        if range.start >= copied {
            masked.extend_from_slice(&text[copied..range.start]);
            masked.extend_from_slice(mask_for(variable.as_deref()).as_bytes());
        }
        copied = copied.max(range.end);
    }
    masked.extend_from_slice(&text[copied..]);
    masked
}

fn mask_for(variable: Option<&str>) -> String {
    variable.map_or("[redacted]".into(), |variable| format!("[redacted {variable}]"))
}

fn mask_text(text: &str, found: Vec<Found>) -> String {
    String::from_utf8_lossy(&mask(text.as_bytes(), found)).into_owned()
}

/// Masks `value` from now on if it is a secret when given to `variable`.
pub(crate) fn note_variable(variable: &str, value: &str) {
    if rule::is_secret(variable, value) {
        remember_secret(value, Some(variable));
    }
    // A plain value may still hold a secret, as a URL does its password.
    shapes::find(value.as_bytes()).into_iter().for_each(|range| remember_secret(&value[range], Some(variable)));
}

/// The words of a command line without secrets. The secrets that it carries are masked from now on.
pub fn redact_arguments(arguments: impl Iterator<Item = impl AsRef<OsStr>>) -> Vec<String> {
    let words: Vec<_> = arguments.map(|argument| argument.as_ref().to_string_lossy().into_owned()).collect();
    words.iter().zip(find_in_arguments(&words)).map(|(word, found)| mask_text(word, found)).collect()
}

/// Whether a command line carries a secret.
pub(crate) fn holds_secret(words: &[String]) -> bool {
    find_in_arguments(words).iter().any(|found| !found.is_empty())
}

/// For each word, where it has a secret.
fn find_in_arguments(words: &[String]) -> Vec<Vec<Found>> {
    // A flag and its value may be two words, or parts of one script.
    let line = words.join(" ");
    let (mut in_flags, mut start) = (Vec::from_iter(shapes::find_in_flags(&line)), 0);
    in_flags.sort_by_key(|range| range.start);
    let mut in_flags = in_flags.into_iter().peekable();

    let mut found = Vec::new();
    for (index, word) in words.iter().enumerate() {
        let (mut secrets, end) = (shapes::find(word.as_bytes()), start + word.len());
        while let Some(range) = in_flags.next_if(|range| range.start <= end) {
            // A word that is a flag's value is all of that value, whatever spaces it has.
            secrets.push(range.start - start..if range.start == start { end } else { range.end.min(end) } - start);
        }
        let mut secrets = spare_legible(word.as_bytes(), secrets.into_iter().map(Found::from).collect());
        secrets.iter().for_each(|secret| remember_secret(&word[secret.range.clone()], None));
        secrets.extend(secret_of_pair(index.checked_sub(1).map(|before| &*words[before]), word).map(Found::from));
        found.push(secrets);
        start = end + 1;
    }
    // Every word is read first, as an earlier one may repeat the secret of a later one.
    let with_known = |(word, mut found): (&String, Vec<Found>)| {
        found.extend(known::find(word.as_bytes()));
        spare_legible(word.as_bytes(), found)
    };
    words.iter().zip(found).map(with_known).collect()
}

/// If `word` is the `KEY=VALUE` of one of [`PAIR_FLAGS`] and has a secret, this remembers that and returns its place.
fn secret_of_pair(before: Option<&str>, word: &str) -> Option<Range<usize>> {
    let (pair, is_credential) = PAIR_FLAGS.into_iter().find_map(|(flag, is_credential)| {
        let inline = word.strip_prefix(flag).and_then(|rest| rest.strip_prefix('='));
        Some((inline.or((before == Some(flag)).then_some(word))?, is_credential))
    })?;
    let (key, given) = pair.split_once('=').map_or((pair, None), |(key, value)| (key, Some(value)));
    // A key alone takes its value from the environment.
    let inherited = || std::env::vars_os().find(|(name, _)| name == key)?.1.into_string().ok();
    let value = given.map(String::from).or_else(inherited)?;
    if !is_credential && !rule::is_secret(key, &value) {
        return None;
    }
    remember_secret(&value, Some(key));
    Some(word.len() - given?.len()..word.len())
}

/// Masks the secrets in a Kubernetes object, and drops the fields that repeat its contents.
///
/// The secrets among its environment variables are masked from now on, in container logs too.
pub(crate) fn redact_object(object: &mut Value) {
    mask_variables(object);
    redact_json(object);
}

fn mask_variables(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(mask_variables),
        Value::Object(fields) => {
            fields.remove("managedFields");
            fields.remove("kubectl.kubernetes.io/last-applied-configuration");
            for variable in fields.get_mut("env").and_then(Value::as_array_mut).into_iter().flatten() {
                if let (Some(name), Some(text)) = (variable["name"].as_str(), variable["value"].as_str()) {
                    variable["value"] = masked_value(name, text).into();
                }
            }
            fields.values_mut().for_each(mask_variables);
        }
        _ => {}
    }
}

/// `value`, or a mask if it is a secret. That covers a secret which is too short to be masked elsewhere.
fn masked_value(variable: &str, value: &str) -> String {
    // OpenShell passes all of the user's variables once more, as one JSON object.
    if let Ok(mut inner) = serde_json::from_str::<serde_json::Map<String, Value>>(value)
        && inner.values().all(Value::is_string)
        && !suggests_a_secret(variable)
    {
        inner.iter_mut().for_each(|(name, text)| *text = masked_value(name, text.as_str().unwrap_or_default()).into());
        return Value::from(inner).to_string();
    }
    // Its other variables hold names and ids, which look random and which the evidence must show.
    if variable.starts_with("OPENSHELL_") && !suggests_a_secret(variable) {
        return value.into();
    }
    note_variable(variable, value);
    if rule::is_secret(variable, value) { mask_for(Some(variable)) } else { value.into() }
}

/// Masks every string in `value`.
pub fn redact_json(value: &mut Value) {
    match value {
        Value::String(text) => *text = redact(text),
        Value::Array(items) => items.iter_mut().for_each(redact_json),
        Value::Object(fields) => fields.values_mut().for_each(redact_json),
        _ => {}
    }
}

#[cfg(test)]
mod tests;
