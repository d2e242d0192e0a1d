//! The headers that say who makes a request, and on whose behalf.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};

use super::kubeconfig::UserEntry;

/// The `Authorization` header for `token`, or else for the user's name and password.
pub(super) fn authorization(user: &UserEntry, token: Option<&str>) -> Result<HeaderMap, String> {
    let value = match token {
        Some(token) => format!("Bearer {token}"),
        None if user.username.is_empty() => return Ok(HeaderMap::new()),
        None => format!("Basic {}", BASE64_STANDARD.encode(format!("{}:{}", user.username, user.password))),
    };
    let mut value =
        HeaderValue::try_from(value).map_err(|_| "the user's `token` holds a line break or control code")?;
    value.set_sensitive(true);
    Ok(HeaderMap::from_iter([(AUTHORIZATION, value)]))
}

/// The headers for `as`, `as-uid`, `as-groups` and `as-user-extra`.
pub(super) fn impersonation(user: &UserEntry) -> Result<HeaderMap, String> {
    let mut wanted = vec![("as", "user".to_owned(), &user.r#as), ("as-uid", "uid".to_owned(), &user.as_uid)];
    wanted.extend(user.as_groups.iter().map(|group| ("as-groups", "group".to_owned(), group)));
    for (key, values) in &user.as_user_extra {
        wanted.extend(values.iter().map(|value| ("as-user-extra", format!("extra-{}", escape(key)), value)));
    }
    let mut headers = HeaderMap::new();
    for (field, name, value) in wanted.into_iter().filter(|(_, _, value)| !value.is_empty()) {
        if user.r#as.is_empty() {
            return Err(format!("`{field}` needs `as`, the user to act as"));
        }
        let invalid = || format!("`{field}` holds a character that cannot go into a header");
        let name = HeaderName::try_from(format!("impersonate-{name}")).map_err(|_| invalid())?;
        headers.append(name, HeaderValue::from_bytes(value.as_bytes()).map_err(|_| invalid())?);
    }
    Ok(headers)
}

/// Percent-encodes what a header's name cannot hold, such as the slash in `example.com/scope`.
fn escape(key: &str) -> String {
    let encode = |byte: u8| match byte {
        _ if byte.is_ascii_alphanumeric() || b"-._".contains(&byte) => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    };
    key.bytes().map(encode).collect()
}
