//! The gateway's gRPC, which the simulated CLI and the real SDKs both speak.
//!
//! What only the simulator needs travels in the two headers below, in fields from 1000 up, and in a
//! service of its own.

mod fields;
mod frames;
pub(crate) mod messages;
mod method;
mod records;
mod status;

use hyper::header::HeaderValue;

pub(crate) use self::fields::Fields;
pub(crate) use self::frames::{Body, Received, data_frame};
pub(crate) use self::method::{Method, Scope};
pub(crate) use self::status::Status;

pub(crate) const CONTENT_TYPE: &str = "application/grpc";
/// The CLI's `SANDBOX_SIM_TOKEN`.
pub(crate) const TOKEN_HEADER: &str = "x-sandbox-sim-token";
/// The CLI's [`crate::Behaviour`], as JSON.
pub(crate) const BEHAVIOUR_HEADER: &str = "x-sandbox-sim-behaviour";

/// Puts any text in a header, with the percent-encoding that gRPC uses for the message of a status.
pub(crate) fn to_header(text: &str) -> HeaderValue {
    let mut encoded = String::new();
    for byte in text.bytes() {
        if byte.is_ascii_graphic() && byte != b'%' {
            encoded.push(byte.into());
        } else {
            encoded.push_str(&format!("%{byte:02X}"));
        }
    }
    HeaderValue::try_from(encoded).expect("visible ASCII is valid in a header")
}

/// The reverse of [`to_header`]. As gRPC requires, a broken escape stays as it is.
pub(crate) fn from_header(value: &HeaderValue) -> String {
    let mut decoded = Vec::new();
    let mut rest = value.as_bytes();
    while let [first, after @ ..] = rest {
        let escaped = after.get(..2).and_then(|digits| u8::from_str_radix(str::from_utf8(digits).ok()?, 16).ok());
        match escaped {
            Some(byte) if *first == b'%' => {
                decoded.push(byte);
                rest = &after[2..];
            }
            _ => {
                decoded.push(*first);
                rest = after;
            }
        }
    }
    String::from_utf8_lossy(&decoded).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_survives_a_header() {
        let text = " 100%41 × done\n";
        assert_eq!(from_header(&to_header(text)), text);
        assert_eq!(from_header(&HeaderValue::from_static("5%zz %")), "5%zz %");
    }
}
