//! The rule that tells a secret from a plain setting.

use std::path::Path;

/// A word of a variable's name suggests a secret if it ends with one of these, as `PGPASSWORD` does.
const SECRET_ENDINGS: [&str; 9] =
    ["token", "secret", "password", "passwd", "passphrase", "apikey", "accesskey", "privatekey", "credential"];

/// The same for a word that begins with one of these. `TOKENIZER` is why "token" is not among them.
const SECRET_BEGINNINGS: [&str; 3] = ["secret", "password", "credential"];

/// These suggest a secret only as the last of several words: `DB_PASS` does, and `PASS_RATE` and `PWD` do not.
const SECRET_LAST_WORDS: [&str; 7] = ["key", "pass", "pwd", "pat", "auth", "cookie", "dsn"];

/// A name that ends with one of these words says where a secret is.
const POINTERS: [&str; 4] = ["file", "path", "dir", "name"];

/// Whether `value` is a secret when it is given to `variable`.
pub(super) fn is_secret(variable: &str, value: &str) -> bool {
    (suggests_a_secret(variable) || looks_random(value)) && !is_a_file(value)
}

/// A path to a secret is no secret, and masking it would hide what a message is about.
pub(super) fn is_a_file(value: &str) -> bool {
    Path::new(value).is_absolute() && Path::new(value).exists()
}

/// Whether the name of a variable says that it holds a secret.
pub fn suggests_a_secret(variable: &str) -> bool {
    let name = variable.to_lowercase();
    let words = Vec::from_iter(name.split(|c: char| !c.is_ascii_alphabetic()).filter(|word| !word.is_empty()));
    let is_telling = |word: &str| {
        SECRET_ENDINGS.iter().any(|ending| word.ends_with(ending))
            || SECRET_BEGINNINGS.iter().any(|beginning| word.starts_with(beginning))
    };
    match words.as_slice() {
        [_, .., last] if POINTERS.contains(last) => false,
        [_, .., last] if SECRET_LAST_WORDS.contains(last) => true,
        // `API_KEY` is two words, and so is the middle of `OPENAI_API_KEY_PROD`.
        _ => words.iter().any(|word| is_telling(word)) || words.windows(2).any(|pair| is_telling(&pair.concat())),
    }
}

/// Whether a generator seems to have made `value`, or a part of it.
pub(super) fn looks_random(value: &str) -> bool {
    let is_uuid = value.split('-').map(str::len).eq([8, 4, 4, 4, 12]) && is_hex(&value.replace('-', ""));
    is_uuid || is_base64(value) || random_parts(value).next().is_some()
}

/// The runs of letters and digits in `value` that no person would have written.
pub(super) fn random_parts(value: &str) -> impl Iterator<Item = &str> {
    value.split(|c: char| !c.is_ascii_alphanumeric()).filter(|part| is_random(part))
}

/// People write words and numbers, as in `Llama31Instruct`. A generator changes between capitals, small letters and
/// digits every second character or so.
fn is_choppy(text: &str) -> bool {
    let begins_a_piece = |pair: &&[u8]| {
        pair[0].is_ascii_digit() != pair[1].is_ascii_digit()
            || pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase()
    };
    let pieces = 1 + text.as_bytes().windows(2).filter(begins_a_piece).count();
    pieces >= 5 && pieces * 14 > text.len() * 5
}

fn is_random(part: &str) -> bool {
    let has_digit = part.contains(|c: char| c.is_ascii_digit());
    let has_letter = part.contains(|c: char| c.is_ascii_alphabetic());
    let is_unspeakable = || part.split(|c| "aeiouyAEIOUY".contains(c)).any(|consonants| consonants.len() > 5);
    match part.len() {
        ..8 => false,
        _ if is_choppy(part) => true,
        8..16 => false,
        _ if !has_letter => false,
        16..20 => is_hex(part) || has_digit && is_unspeakable(),
        _ => is_hex(part) || has_digit || is_unspeakable(),
    }
}

/// Its symbols may cut it into parts that are each too short to judge.
fn is_base64(text: &str) -> bool {
    let has_both_cases = text.contains(char::is_lowercase) && text.contains(char::is_uppercase);
    let is_in_alphabet =
        text.trim_end_matches('=').bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+/-_".contains(&byte));
    let has_no_other_reading = text.len() >= 12 && (text.contains('+') || text.ends_with('='));
    has_both_cases
        && is_in_alphabet
        && (has_no_other_reading || text.len() >= 24 && is_choppy(&text.replace(['/', '-', '_'], "")))
}

fn is_hex(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_suggests_a_secret_by_its_words() {
        let secret = "API_TOKEN PGPASSWORD db_pass apiKey clientSecret OPENAI_API_KEY_PROD GITHUB_PAT SIGNING_KEY \
                      MYSQL_PWD SECRETS AWS_SECRET_ACCESS_KEY TOKEN2";
        let plain = "MODEL PWD TOKENIZER MAX_TOKENS PASS_RATE AUTH_MODE TOKEN_FILE SECRET_NAME KEYBOARD PATH MONKEY";
        secret.split(' ').for_each(|name| assert!(suggests_a_secret(name), "{name}"));
        plain.split(' ').for_each(|name| assert!(!suggests_a_secret(name), "{name}"));
    }

    #[test]
    fn what_people_write_does_not_look_random() {
        let written = "large-model claude-3-5-sonnet-20241022 Qwen2.5-Coder-32B-Instruct-Q4_K_M python:3.12-slim \
                       us-east-1 getUserByIdAndName https://api.example.com/v1beta1/models 2027-01-02T10:00:00Z \
                       internationalization 1735689600000000000 cl100k_base en_US.UTF-8 10.0.0.1:8080 v1alpha1";
        written.split(' ').for_each(|value| assert!(!looks_random(value), "{value}"));
    }

    #[test]
    fn nearly_all_that_generators_make_looks_random() {
        let (small, capitals, digits) = ("abcdefghijklmnopqrstuvwxyz", "ABCDEFGHIJKLMNOPQRSTUVWXYZ", "0123456789");
        let base62 = [small, capitals, digits].concat();
        for (alphabet, length) in [
            (format!("{digits}abcdef"), 32),
            (format!("{capitals}234567"), 20),
            (format!("{small}{digits}"), 24),
            (format!("{base62}+/"), 32),
            (format!("{base62}-_"), 32),
            (base62, 20),
        ] {
            let mut rng = fastrand::Rng::with_seed(1);
            let mut draw = || {
                String::from_iter((0..length).map(|_| char::from(rng.choice(alphabet.as_bytes()).copied().unwrap())))
            };
            let missed = (0..1000).filter(|_| !looks_random(&draw())).count();
            assert!(missed <= 10, "{missed} of 1,000 from {alphabet}");
        }
        assert!(looks_random("00000000-0000-4000-8000-000000000000"));
    }
}
