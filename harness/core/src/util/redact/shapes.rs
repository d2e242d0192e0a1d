//! Recognising a secret by its shape, or by the text before it.

use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::{Regex, RegexBuilder};

/// Text that is secret as a whole: a private key, or a JWT.
static SECRETS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
    [
        r"-----BEGIN [A-Z ]*PRIVATE KEY-----(?s:.)*?(?:-----END [A-Z ]*PRIVATE KEY-----|$)",
        r"eyJ[\w-]{6,}\.[\w-]{6,}\.[\w-]*",
    ]
    .map(compile)
});

static MASKS: LazyLock<Regex> = LazyLock::new(|| compile(r"\[redacted(?: [\w.-]+)?\]"));

/// A private key whose last line has not come yet.
static UNFINISHED_KEY: LazyLock<Regex> =
    LazyLock::new(|| compile(r"-----BEGIN [A-Z ]*PRIVATE KEY-----(?:[^-]|-[^-])*(?:-{1,5}|-----[A-Z ]*-{0,4})?$"));
const LONGEST_KEY: usize = 16 << 10;

/// The password in a URL, or a token in place of its user.
static IN_URLS: LazyLock<Regex> = LazyLock::new(|| compile(r#"://(?:[^\s/:@"']*:([^\s/"']+)|([\w.~-]{16,}))@"#));

/// The ways in which a command line carries a secret. The secret is in whichever group matches.
static IN_COMMAND_LINES: LazyLock<[Regex; 5]> = LazyLock::new(|| {
    [
        r"(?i)(?:^|\s)--?(?:[\w-]*-)?(?:token|secret|pass(?:word|wd|phrase)?|(?:api|access|secret)-?key|bearer)[\s=]VALUE",
        r#"(?:^|\s)(?:-[a-zA-Z]*[uU]\s?|--(?:proxy-)?user[\s=])["']?[^\s:/"']*[a-zA-Z][^\s:/"']*:VALUE"#,
        r"\b(?:mysql\w*|mariadb[\w-]*)\s(?:[^;|&]*\s)?-pVALUE",
        r"\b(?:sshpass|login|mongo\w*)\s(?:[^;|&]*?\s)??-p\s?VALUE",
        r"\b(?:redis|valkey)-cli\s(?:[^;|&]*\s)?-a\sVALUE",
    ]
    .map(|pattern| compile(&pattern.replace("VALUE", r#"(?:"([^"]+)"|'([^']+)'|([^\s"'$-][^\s"']*))"#)))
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
            pattern: compile(r"(?i)bearer +|authorization\W{1,8}(?:basic|token|apikey) +|cookie: [\w-]+="),
            is_part_of_value: |byte| byte.is_ascii_alphanumeric() || b"_.~+/=-".contains(&byte),
            shortest_value: 8,
        },
        Prefix {
            pattern: compile(
                r#"(?i)(?:token|secret|passw(?:or)?d|[;_]pwd|credentials?|(?:api|access|private)[_-]?key)(?:\\?["'] ?[:=] ?| ?= ?|: )\\?["']?"#,
            ),
            is_part_of_value: |byte| !byte.is_ascii_whitespace() && !b"\"'\\,&".contains(&byte),
            shortest_value: 4,
        },
    ]
});

fn compile(pattern: &str) -> Regex {
    RegexBuilder::new(pattern).unicode(false).build().expect("the pattern is valid")
}

/// Where any `text` has secrets.
pub(super) fn find(text: &[u8]) -> Vec<Range<usize>> {
    let whole = SECRETS.iter().flat_map(|pattern| pattern.find_iter(text)).map(|secret| secret.range());
    let mut found: Vec<_> = whole.chain(groups(&IN_URLS, text)).collect();
    PREFIXES.iter().for_each(|prefix| prefix.find_values(text, &mut found));
    found
}

/// Where `text` has been masked already.
pub(super) fn find_masks(text: &[u8]) -> Vec<Range<usize>> {
    MASKS.find_iter(text).map(|mask| mask.range()).collect()
}

/// How many of the last bytes of `text` are the beginning of a private key.
pub(super) fn unfinished_key(text: &[u8]) -> usize {
    UNFINISHED_KEY.find(&text[text.len().saturating_sub(LONGEST_KEY)..]).map_or(0, |key| key.len())
}

/// Where the flags of a command `line` have secrets. In other text these patterns would match too much.
pub(super) fn find_in_flags(line: &str) -> impl Iterator<Item = Range<usize>> {
    IN_COMMAND_LINES.iter().flat_map(|pattern| groups(pattern, line.as_bytes()))
}

fn groups(pattern: &Regex, text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    pattern.captures_iter(text).filter_map(|found| Some(found.iter().skip(1).flatten().next()?.range()))
}

impl Prefix {
    fn find_values(&self, text: &[u8], found: &mut Vec<Range<usize>>) {
        let mut from = 0;
        while let Some(prefix) = self.pattern.find_at(text, from) {
            let length = text[prefix.end()..].iter().take_while(|byte| (self.is_part_of_value)(**byte)).count();
            from = prefix.end();
            let is_harmless = || {
                is_prose_or_code(prefix.as_bytes(), &text[from..from + length])
                    || names_a_secret(&text[..prefix.start()], prefix.as_bytes())
            };
            if length >= self.shortest_value && !is_harmless() {
                found.push(from..from + length);
                from += length;
            }
        }
    }
}

/// Whether `value` follows its `prefix` as in `invalid token: expired`, or in a compiler's `let token = next();`.
fn is_prose_or_code(prefix: &[u8], value: &[u8]) -> bool {
    let is_word = value.len() < 16 && value.iter().all(|byte| byte.is_ascii_alphabetic() || b".:;)".contains(byte));
    let is_call_or_type = || value.iter().any(|byte| b"(<".contains(byte));
    let prefix = prefix.to_ascii_lowercase();
    // A password may well be a word, and may hold any character.
    let is_password = prefix.starts_with(b"passw");
    let is_spaced = prefix.ends_with(b": ") || prefix.ends_with(b" = ");
    is_spaced && !is_password && (is_word || is_call_or_type())
}

/// Whether the key is one like a chart's `existingSecret`, whose value is the name of a Kubernetes Secret.
fn names_a_secret(before: &[u8], prefix: &[u8]) -> bool {
    prefix.starts_with(b"Secret")
        && ["existing", "Db", "Pull", "tls", "Tls"].iter().any(|word| before.ends_with(word.as_bytes()))
}
