//! Masking output that arrives in pieces, any of which may end inside a secret.

use std::time::{Duration, Instant};

use super::{find, known, mask, shapes};

/// How long an unfinished line waits for its end. A prompt is that much late.
const LINE_HOLD: Duration = Duration::from_millis(30);

/// How long the beginning of a known secret, or of a private key, waits for the rest.
const SECRET_HOLD: Duration = Duration::from_millis(500);

/// Output with no line breaks is passed on once there is this much of it.
const MOST_HELD: usize = 64 << 10;

/// Applies the same masks as [`redact`](super::redact), and changes no other byte.
#[derive(Default)]
pub struct StreamMasker {
    held: Vec<u8>,
    /// When the first of the held bytes arrived, and when the last did.
    arrived: Option<(Instant, Instant)>,
}

impl StreamMasker {
    /// Takes in the `bytes` that have arrived by `now`, which may be none, and returns what can be passed on.
    pub fn push(&mut self, bytes: &[u8], now: Instant) -> Vec<u8> {
        let (first, mut last) = self.arrived.unwrap_or((now, now));
        if !bytes.is_empty() {
            self.held.extend_from_slice(bytes);
            last = now;
        }
        let may_be_a_secret = self.held.len() - known::unfinished(&self.held).max(shapes::unfinished_key(&self.held));
        let has_paused = now - last >= if may_be_a_secret < self.held.len() { SECRET_HOLD } else { LINE_HOLD };
        let whole_lines =
            self.held[..may_be_a_secret].iter().rposition(|byte| b"\n\r".contains(byte)).map_or(0, |at| at + 1);
        let ready = if has_paused {
            self.held.len()
        } else if whole_lines == 0 && now - first >= SECRET_HOLD || self.held.len() - whole_lines > MOST_HELD {
            may_be_a_secret
        } else {
            whole_lines
        };
        let passed = self.release(ready);
        self.arrived = (!self.held.is_empty()).then_some((if passed.is_empty() { first } else { now }, last));
        passed
    }

    /// Returns all that is still held.
    pub fn flush(&mut self) -> Vec<u8> {
        self.arrived = None;
        self.release(self.held.len())
    }

    /// Masks and returns the first `count` bytes. A secret that reaches beyond them is held back whole.
    fn release(&mut self, mut count: usize) -> Vec<u8> {
        if count == 0 {
            return Vec::new();
        }
        let mut found = find(&self.held);
        found.sort_by_key(|found| found.range.end);
        while let Some(cut) = found.pop_if(|found| found.range.end > count) {
            count = count.min(cut.range.start);
        }
        let masked = mask(&self.held[..count], found);
        self.held.drain(..count);
        masked
    }
}

#[cfg(test)]
mod tests {
    use super::super::{redact, remember_secret};
    use super::*;

    #[test]
    fn a_stream_is_masked_as_its_whole_text_is_however_it_is_split() {
        remember_secret("streamed-word\nand-its-second-line", Some("KEY"));
        let text = "a streamed-word, stream and streamed-word\nand-its-second-line; Bearer abcdefgh12\n\
                    -----BEGIN PRIVATE KEY-----\nMHc\nAQE\n-----END PRIVATE KEY-----\nstre";
        assert_eq!(redact(text), "a [redacted KEY], stream and [redacted KEY]; Bearer [redacted]\n[redacted]\nstre");
        for size in 1..=text.len() {
            let (mut masker, now) = (StreamMasker::default(), Instant::now());
            let mut passed = Vec::from_iter(text.as_bytes().chunks(size).flat_map(|bytes| masker.push(bytes, now)));
            passed.extend(masker.flush());
            assert_eq!(String::from_utf8(passed).unwrap(), redact(text), "in parts of {size}");
        }
    }

    #[test]
    fn a_prompt_and_a_row_of_dots_are_not_held_for_long() {
        let (mut masker, start) = (StreamMasker::default(), Instant::now());
        assert_eq!(masker.push(b"one\n\xff> ", start), b"one\n");
        assert_eq!(masker.push(b"", start + LINE_HOLD), b"\xff> ");
        let dots =
            Vec::from_iter((0..=50).flat_map(|tick| masker.push(b".", start + LINE_HOLD + SECRET_HOLD / 50 * tick)));
        assert_eq!(dots, [b'.'; 51]);
    }
}
