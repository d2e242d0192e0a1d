//! Making text fit for a message, a log or a file name.

use std::borrow::Cow;

/// `text` without colours and other terminal escapes.
pub fn strip_ansi(text: &str) -> String {
    strip_ansi_escapes::strip_str(text)
}

/// The last `limit` bytes of `text`, saying so if that is not all of it.
pub fn tail(text: &str, limit: usize) -> Cow<'_, str> {
    match text.ceil_char_boundary(text.len().saturating_sub(limit)) {
        0 => text.into(),
        cut => format!("[the first {cut} bytes were cut]\n{}", &text[cut..]).into(),
    }
}

/// At most `limit` bytes of `text`: its beginning and its end, with a note of what was cut between them.
pub fn shorten(text: &str, limit: usize) -> Cow<'_, str> {
    if text.len() <= limit {
        return text.into();
    }
    let (head, rest) = (text.floor_char_boundary(limit / 2), text.ceil_char_boundary(text.len() - limit / 2));
    format!("{}\n[{} bytes were cut]\n{}", &text[..head], rest - head, &text[rest..]).into()
}

/// `text` as one safe component of a path.
pub(crate) fn file_name(text: &str) -> String {
    let words: Vec<_> =
        text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|word| !word.is_empty()).collect();
    words.join("-").chars().take(120).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cut_is_announced_and_never_splits_a_character() {
        assert_eq!(tail("short", 5), "short");
        assert_eq!(tail("aé✓z", 3), "[the first 6 bytes were cut]\nz");
    }

    #[test]
    fn a_test_name_cannot_leave_its_folder() {
        assert_eq!(file_name("../labels::<b>by_two</b> ../x"), "labels-b-by_two-b-x");
    }
}
