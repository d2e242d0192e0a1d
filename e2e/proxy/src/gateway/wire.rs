//! Reads single fields of a protobuf message by their numbers. The message itself is passed on as it came.

use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};

/// The flag and the length that come before each gRPC message.
const PREFIX: usize = 5;

/// A message, or a string or a message within one. Whatever is malformed reads as absent.
#[derive(Clone, Copy, Debug, Default)]
pub struct Message<'a>(&'a [u8]);

impl<'a> Message<'a> {
    /// The first message in a gRPC `body`, unless it is compressed or incomplete.
    pub fn first_in(body: &'a [u8]) -> Option<Self> {
        let ([0, length @ ..], rest) = body.split_first_chunk::<PREFIX>()? else { return None };
        rest.get(..u32::from_be_bytes(*length).try_into().ok()?).map(Self)
    }

    /// Each value of the string or message field with this number.
    pub fn each(self, number: u32) -> impl Iterator<Item = Self> {
        self.fields().filter_map(move |(found, value)| value.filter(|_| found == number))
    }

    /// The value at a `path` of field numbers. Of several, the last counts.
    pub fn at(self, path: &[u32]) -> Self {
        path.iter().fold(self, |message, number| message.each(*number).last().unwrap_or_default())
    }

    pub fn text(self) -> &'a str {
        str::from_utf8(self.0).unwrap_or_default()
    }

    /// Whether a field with this number is there. A `false` or a zero never is.
    pub fn has(self, number: u32) -> bool {
        self.fields().any(|(found, _)| found == number)
    }

    fn fields(self) -> impl Iterator<Item = (u32, Option<Self>)> {
        let mut rest = self.0;
        std::iter::from_fn(move || {
            let (number, kind) = decode_key(&mut rest).ok()?;
            if kind != WireType::LengthDelimited {
                return skip_field(kind, number, &mut rest, DecodeContext::default()).ok().map(|()| (number, None));
            }
            let length = decode_varint(&mut rest).ok()?.try_into().ok()?;
            Some((number, Some(Self(rest.split_off(..length)?))))
        })
    }
}
