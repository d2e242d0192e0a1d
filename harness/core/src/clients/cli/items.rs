//! The CLI commands that read providers, profiles and workspaces. As in [`records`](super::records),
//! each takes a function that runs the CLI.

use std::ffi::OsString;
use std::time::SystemTime;

use serde::Deserialize;

use super::records::{only_page, read_pages, unless_denied};
use super::{Reply, words};
use crate::model::error::Complaint;
use crate::model::item::{Item, Noun};
use crate::model::names::RunId;
use crate::model::record::time_if_readable;
use crate::util::process::quote_under;
use crate::{Error, Result};

#[derive(Deserialize)]
struct Listed {
    id: String,
    name: String,
    workspace: Option<String>,
    #[serde(default, deserialize_with = "time_if_readable")]
    created_at: Option<SystemTime>,
}

/// Whatever has the name of `wanted` now, whoever owns it.
pub(crate) fn get(wanted: &Item, call: impl FnOnce(Vec<OsString>) -> Result<Reply>) -> Result<Option<Item>> {
    let verb = if wanted.noun.is_profile() { "export" } else { "get" };
    let reply = call(words(wanted.noun.arguments(verb, &wanted.name)))?;
    let line = reply.line.clone();
    let text = match reply.checked() {
        Err(error) if error.is(Complaint::NotFound) || error.is(Complaint::NoWorkspace) => return Ok(None),
        output => output?.text(),
    };
    // These commands print no JSON.
    let id = match wanted.noun.is_profile() {
        true => Some(checksum(&text)),
        false => text.lines().find_map(|line| Some(line.trim().strip_prefix("Id:")?.trim().to_owned())),
    };
    let id = id.ok_or_else(|| Error::Failed(format!("`{line}` gave no id{}", quote_under("it printed", &text))))?;
    Ok(Some(Item { id, ..wanted.clone() }))
}

/// Every workspace or every provider that `flags` select, or `None` if this user may not list those.
pub fn list(noun: Noun, flags: &[&str], call: impl Fn(Vec<OsString>) -> Result<Reply>) -> Result<Option<Vec<Item>>> {
    let item = |Listed { id, name, workspace, created_at }| Item {
        id,
        created: created_at,
        ..Item::named(noun, workspace.as_deref().unwrap_or(&name), &name)
    };
    let listed = read_pages(&noun.to_string(), flags, |listed: &Listed| listed.id.clone(), call);
    unless_denied(listed.map(|listed| listed.into_iter().map(item).collect()))
}

/// The profiles of `workspace` whose ids some run has generated, or `None` if not all can be listed.
pub fn generated_profiles(workspace: &str, call: impl Fn(Vec<OsString>) -> Result<Reply>) -> Result<Option<Vec<Item>>> {
    #[derive(Deserialize)]
    struct Profile {
        id: String,
    }
    let listed = only_page::<Profile>(&call(words(["provider", "list-profiles", "-o", "json"]))?);
    let Some(listed) = unless_denied(listed)?.flatten() else { return Ok(None) };
    let mut generated = Vec::new();
    for Profile { id } in listed.iter().filter(|profile| RunId::of(&profile.id).is_some()) {
        // The list has the global profiles too.
        if unless_denied(get(&Item::named(Noun::GlobalProfile, workspace, id), &call))?.flatten().is_none() {
            generated.extend(get(&Item::named(Noun::Profile, workspace, id), &call)?);
        }
    }
    Ok(Some(generated))
}

/// FNV-1a. Ledgers store the result, so it must never change.
fn checksum(text: &str) -> String {
    let step = |sum: u64, byte| (sum ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    format!("{:016x}", text.bytes().fold(0xcbf2_9ce4_8422_2325, step))
}
