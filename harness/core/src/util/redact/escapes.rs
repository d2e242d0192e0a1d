//! The forms in which programs print a secret.

use std::collections::BTreeSet;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::rule::random_parts;

const ALWAYS_ENCODED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// What is encoded by RFC 3986, by Python's `quote`, by HTML forms, and by JavaScript's `encodeURIComponent`.
const URL_DIALECTS: [&AsciiSet; 4] = [
    &ALWAYS_ENCODED.remove(b'~'),
    &ALWAYS_ENCODED.remove(b'~').remove(b'/'),
    &ALWAYS_ENCODED.remove(b'*'),
    &ALWAYS_ENCODED.remove(b'~').remove(b'*').remove(b'!').remove(b'\'').remove(b'(').remove(b')'),
];

/// `secret` whole, by line and in its usual escapings.
///
/// Its random parts count by themselves too. So an escaping that is not known here still gives little away.
pub(super) fn forms(secret: &str) -> BTreeSet<String> {
    let secret = secret.trim();
    let mut forms = BTreeSet::from_iter(secret.lines().map(str::trim).chain(random_parts(secret)).map(String::from));
    forms.extend(in_base64(secret));
    if secret.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte)) {
        return forms;
    }
    let escaped = [vec![secret.into()], in_strings(secret), in_urls(secret), in_markup(secret), in_shells(secret)];
    for form in escaped.into_iter().flatten() {
        // A failed assertion, or a line of JSON, escapes once more what a program has printed.
        forms.extend(in_strings(&form));
        forms.insert(form);
    }
    forms
}

/// As the contents of a string in JSON, Rust or Python.
fn in_strings(text: &str) -> Vec<String> {
    let unquoted = |quoted: String| quoted[1..quoted.len() - 1].to_owned();
    let json = unquoted(serde_json::Value::from(text).to_string());
    let also_escaping = |is_escaped: fn(char) -> bool| {
        let by_number =
            |c: char| String::from_iter(c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
        String::from_iter(json.chars().map(|c| if is_escaped(c) { by_number(c) } else { c.into() }))
    };
    let python_json = also_escaping(|c| !c.is_ascii());
    let go_json = also_escaping(|c| "<>&".contains(c));
    let php_json = python_json.replace('/', "\\/");
    let python_repr = json.replace("\\\"", "\"").replace('\'', "\\'");
    vec![unquoted(format!("{text:?}")), python_json, go_json, php_json, python_repr, json]
}

fn in_urls(text: &str) -> Vec<String> {
    let encoded = URL_DIALECTS.map(|dialect| utf8_percent_encode(text, dialect).to_string());
    encoded.into_iter().flat_map(|form| [form.replace("%20", "+"), form]).collect()
}

fn in_markup(text: &str) -> Vec<String> {
    let element = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    let attribute = |apostrophe| element.replace('"', "&quot;").replace('\'', apostrophe);
    vec![attribute("&#x27;"), attribute("&#39;"), attribute("&apos;"), element]
}

fn in_shells(text: &str) -> Vec<String> {
    let after_backslashes = |special: &str| {
        String::from_iter(text.chars().flat_map(|c| special.contains(c).then_some('\\').into_iter().chain([c])))
    };
    vec![
        text.replace('\'', r"'\''"),
        text.replace('\'', r#"'"'"'"#),
        after_backslashes("\"$`\\"),
        after_backslashes(" !\"$&'()*,;<>?[\\]^`{|}"),
    ]
}

/// By itself, and at each of the three places that it can have in a longer text, such as `user:password`.
fn in_base64(text: &str) -> Vec<String> {
    let mut forms = vec![BASE64_STANDARD.encode(text)];
    for bytes_before in 0..3 {
        let encoded = BASE64_STANDARD_NO_PAD.encode([&[0; 2][..bytes_before], text.as_bytes()].concat());
        // The characters at either end also depend on the neighbours.
        let own = (bytes_before * 4).div_ceil(3)..(bytes_before + text.len()) * 4 / 3;
        forms.extend(encoded.get(own).map(String::from));
    }
    forms.into_iter().flat_map(|form| [form.replace('+', "-").replace('/', "_"), form]).collect()
}
