//! The headers for `as`, `as-uid`, `as-groups` and `as-user-extra`. kube's refuse a name that is not ASCII.

use http::header::{HeaderName, HeaderValue};
use kube::config::AuthInfo;

pub(super) fn headers(user: &AuthInfo) -> Result<Vec<(HeaderName, HeaderValue)>, String> {
    let mut wanted = Vec::from_iter(user.impersonate.iter().map(|name| ("as", "user".to_owned(), name)));
    wanted.extend(user.impersonate_uid.iter().map(|uid| ("as-uid", "uid".to_owned(), uid)));
    wanted.extend(user.impersonate_groups.iter().flatten().map(|group| ("as-groups", "group".to_owned(), group)));
    for (key, values) in user.impersonate_user_extra.iter().flatten() {
        wanted.extend(values.iter().map(|value| ("as-user-extra", format!("extra-{}", escape(key)), value)));
    }
    let header = |(field, name, value): (_, _, &String)| {
        if user.impersonate.is_none() {
            return Err(format!("`{field}` needs `as`, the user to act as"));
        }
        let header = HeaderName::try_from(format!("impersonate-{name}")).ok().zip(value.as_bytes().try_into().ok());
        header.ok_or_else(|| format!("`{field}` holds a character that cannot go into a header"))
    };
    wanted.into_iter().filter(|(_, _, value)| !value.is_empty()).map(header).collect()
}

/// Percent-encodes what a header's name cannot hold, such as the slash in `example.com/scope`.
fn escape(key: &str) -> String {
    let encode = |byte: u8| match byte {
        _ if byte.is_ascii_alphanumeric() || b"-._".contains(&byte) => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    };
    key.bytes().map(encode).collect()
}
