//! Checking the raw flags that a test adds to `sandbox create`.

use std::ffi::OsString;

use crate::{Error, Result};

/// The flags that a guard has to know, in order to remove the sandbox.
#[derive(Default)]
pub(super) struct Identity {
    pub(super) name: Option<String>,
    pub(super) workspace: Option<String>,
}

/// Takes `--name` and `--workspace` out of `flags`, and refuses flags that would defeat the guard.
pub(super) fn take_identity(flags: &mut Vec<OsString>) -> Result<Identity> {
    let mut identity = Identity::default();
    let mut given = std::mem::take(flags).into_iter();
    while let Some(flag) = given.next() {
        let text = flag.to_string_lossy().into_owned();
        let (key, inline) = text.split_once('=').map_or((text.as_str(), None), |(key, value)| (key, Some(value)));
        let mut value = || {
            let value = inline.map(String::from).or_else(|| Some(given.next()?.to_string_lossy().into()));
            value.ok_or_else(|| Error::Invalid(format!("the create flag {key} needs a value")))
        };
        let refuse = |why: &str| Err(Error::Invalid(format!("{key} cannot be a create flag: {why}")));
        match key {
            "--name" => identity.name = Some(value()?),
            "--workspace" => identity.workspace = Some(value()?),
            "--detach" => {}
            "--" => return refuse("give the main process to `command`"),
            "--no-keep" => return refuse("the guard removes the sandbox"),
            _ if key.starts_with("--gateway") || key.starts_with("-g") => {
                return refuse("choose the gateway in the environment, so that removal reaches it too");
            }
            _ => flags.push(flag),
        }
    }
    Ok(identity)
}
