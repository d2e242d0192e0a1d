//! Keeps tokens and passwords out of messages and evidence.
//!
//! Text is masked where it leaves: for a file, the terminal or an error. No rule or lookup reads
//! masked text. Each pattern makes one pass, so the time is linear in the text's length.

mod known;
mod shapes;

use std::ffi::OsStr;
use std::ops::Range;

use serde_json::Value;

use self::known::MASK;
pub(crate) use self::known::publish_inherited;
pub use self::known::{Known, remember, sensitivity_of, take_notice};
use super::tether::Sensitivity;

/// The CLI's flags that take `KEY=VALUE`, each with whether the value is a secret under any key.
const PAIR_FLAGS: [(&str, bool); 3] = [("--env", false), ("--credential", true), ("--material", true)];

/// `text` without tokens, keys and passwords.
pub fn redact(text: &str) -> String {
    mask(text, [known::find(text, Sensitivity::Unknown), shapes::find(text)].concat())
}

/// The name of one of the test's own things as it is, and any other word that stands for a name masked.
pub(crate) fn redact_name(name: String) -> String {
    if known::is_name(&name) { name } else { redact(&name) }
}

fn mask(text: &str, found: Vec<Range<usize>>) -> String {
    String::from_utf8_lossy(&known::mask(text.as_bytes(), found)).into_owned()
}

/// The words of a command line without secrets. The secrets that it carries are masked from now on.
pub fn redact_arguments(arguments: impl Iterator<Item = impl AsRef<OsStr>>) -> Vec<String> {
    let words: Vec<_> = arguments.map(|argument| argument.as_ref().to_string_lossy().into_owned()).collect();
    let found = words.iter().zip(find_in_arguments(&words, Sensitivity::Unknown));
    found.map(|(word, found)| mask(word, found)).collect()
}

/// Whether a command line carries a secret, and not just a value that was once given to a variable.
pub(crate) fn holds_secret(words: &[String]) -> bool {
    find_in_arguments(words, Sensitivity::Secret).iter().any(|found| !found.is_empty())
}

/// For each word, where it has a secret.
fn find_in_arguments(words: &[String], least: Sensitivity) -> Vec<Vec<Range<usize>>> {
    // A flag and its value may be two words, or parts of one script.
    let line = words.join(" ");
    let (mut in_flags, mut start) = (Vec::from_iter(shapes::find_in_flags(&line)), 0);
    in_flags.sort_by_key(|range| range.start);
    let mut in_flags = in_flags.into_iter().peekable();

    let mut found = Vec::new();
    for (index, word) in words.iter().enumerate() {
        let (mut secrets, end) = (shapes::find(word), start + word.len());
        while let Some(range) = in_flags.next_if(|range| range.start <= end) {
            // A word that is a flag's value is all of that value, whatever spaces it has.
            secrets.push(range.start - start..if range.start == start { end } else { range.end.min(end) } - start);
        }
        secrets.iter().for_each(|range| remember(&word[range.clone()], Sensitivity::Secret));
        secrets.extend(value_of_pair(index.checked_sub(1).map(|before| &*words[before]), word, least));
        found.push(secrets);
        start = end + 1;
    }
    // Every word is read first, as an earlier one may repeat the secret of a later one.
    found.iter_mut().zip(words).for_each(|(found, word)| found.extend(known::find(word, least)));
    found
}

/// If `word` is the `KEY=VALUE` of one of [`PAIR_FLAGS`], this remembers the value. It returns its place
/// if it is at least this sensitive.
fn value_of_pair(before: Option<&str>, word: &str, least: Sensitivity) -> Option<Range<usize>> {
    let (pair, is_secret) = PAIR_FLAGS.into_iter().find_map(|(flag, is_secret)| {
        let inline = word.strip_prefix(flag).and_then(|rest| rest.strip_prefix('='));
        Some((inline.or((before == Some(flag)).then_some(word))?, is_secret))
    })?;
    let (key, value) = pair.split_once('=').map_or((pair, None), |(key, value)| (key, Some(value)));
    let sensitivity = if is_secret { Sensitivity::Secret } else { sensitivity_of(key) };
    // A key alone takes its value from the environment.
    let inherited = || std::env::vars_os().find(|(name, _)| name == key)?.1.into_string().ok();
    remember(&value.map(String::from).or_else(inherited)?, sensitivity);
    (sensitivity >= least).then_some(word.len() - value?.len()..word.len())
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
                if sensitivity_of(name) == Sensitivity::Secret || !name.starts_with("OPENSHELL_") {
                    remember(text, sensitivity_of(name));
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
