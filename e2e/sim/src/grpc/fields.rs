//! Fields by number, for the few whose number or type differs between methods or versions.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use prost::encoding::{DecodeContext, WireType, bytes, decode_key, decode_varint, skip_field, uint64};

/// The top level of a message. Its encoding can be appended to that of another message, which merges the two.
#[derive(Default)]
pub(crate) struct Fields {
    numbers: BTreeMap<u32, u64>,
    /// Strings and nested messages.
    bytes: BTreeMap<u32, Vec<u8>>,
}

impl Fields {
    pub(crate) fn decode(mut message: &[u8]) -> Result<Self> {
        let mut fields = Self::default();
        while !message.is_empty() {
            let context = DecodeContext::default();
            match decode_key(&mut message)? {
                (field, WireType::Varint) => fields.set_number(field, decode_varint(&mut message)?),
                (field, kind @ WireType::LengthDelimited) => {
                    bytes::merge(kind, fields.bytes.entry(field).or_default(), &mut message, context)?;
                }
                (field, kind) => skip_field(kind, field, &mut message, context)?,
            }
        }
        Ok(fields)
    }

    pub(crate) fn encode(&self, message: &mut Vec<u8>) {
        for (field, number) in &self.numbers {
            uint64::encode(*field, number, message);
        }
        for (field, value) in &self.bytes {
            bytes::encode(*field, value, message);
        }
    }

    pub(crate) fn number(&self, field: u32) -> u64 {
        self.numbers.get(&field).copied().unwrap_or_default()
    }

    pub(crate) fn bytes(&self, field: u32) -> &[u8] {
        self.bytes.get(&field).map(Vec::as_slice).unwrap_or_default()
    }

    pub(crate) fn text(&self, field: u32) -> Result<&str> {
        str::from_utf8(self.bytes(field)).with_context(|| format!("field {field} is not UTF-8"))
    }

    pub(crate) fn set_number(&mut self, field: u32, number: u64) {
        self.numbers.insert(field, number);
    }

    pub(crate) fn set_bytes(&mut self, field: u32, value: impl Into<Vec<u8>>) {
        self.bytes.insert(field, value.into());
    }
}
