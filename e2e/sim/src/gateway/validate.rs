//! The names, labels and selectors that the gateway refuses.

use anyhow::Result;

use crate::grpc::Status;
use crate::protocol::Labels;

fn refuse_if(broken: bool, message: impl std::fmt::Display) -> Result<()> {
    if broken { Err(Status::InvalidArgument.error(message)) } else { Ok(()) }
}

/// Checks the name of a sandbox or a workspace. The messages call it `what`.
pub(super) fn name(what: &str, name: &str) -> Result<()> {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    refuse_if(name.len() > 19, format_args!("{what} exceeds maximum length ({} > 19)", name.len()))?;
    refuse_if(
        !name.chars().all(allowed),
        format_args!("{what} must contain only lowercase alphanumeric characters or hyphens"),
    )?;
    refuse_if(
        name.is_empty() || name.trim_matches('-') != name,
        format_args!("{what} must not start or end with a hyphen"),
    )?;
    refuse_if(name.contains("--"), format_args!("{what} must not contain consecutive hyphens"))
}

pub(super) fn label(key: &str, value: &str) -> Result<()> {
    let name = key.split_once('/').map_or(key, |(_prefix, name)| name);
    refuse_if(name.is_empty(), "label key cannot be empty")?;
    word("label key name segment", name)?;
    word("label value", value)
}

fn word(what: &str, text: &str) -> Result<()> {
    let is_mark = |c: char| "-_.".contains(c);
    refuse_if(text.len() > 63, format_args!("{what} exceeds 63 characters: '{text}'"))?;
    refuse_if(
        !text.chars().all(|c| c.is_alphanumeric() || is_mark(c)),
        format_args!("{what} contains invalid characters (must be alphanumeric, '-', '_', or '.'): '{text}'"),
    )?;
    refuse_if(
        text.trim_matches(is_mark) != text,
        format_args!("{what} must start and end with an alphanumeric character: '{text}'"),
    )
}

/// Parses a label selector into a test of an object's labels.
pub(super) fn selector(selector: &str) -> Result<impl Fn(&Labels) -> bool> {
    let term = |term: &str| {
        let malformed = || {
            Status::InvalidArgument.error(format_args!("invalid label selector: expected 'key=value', got '{term}'"))
        };
        term.split_once('=').map(|(key, value)| (key.trim().into(), value.trim().into())).ok_or_else(malformed)
    };
    let terms = selector.split(',').map(str::trim).filter(|term| !term.is_empty());
    let wanted: Vec<(String, String)> = terms.map(term).collect::<Result<_>>()?;
    Ok(move |labels: &Labels| wanted.iter().all(|(key, value)| labels.get(key) == Some(value)))
}
