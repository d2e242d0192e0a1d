//! Format 1 of the ledger and of the Lease stored anything but a sandbox as an "undo". This reads one as a claim.

use std::path::PathBuf;
use std::time::SystemTime;

use serde::Deserialize;

use crate::model::claim::{Claim, DeferredCommand, State};
use crate::model::item::{Item, Noun};

#[derive(Debug, Deserialize)]
pub(crate) struct Undo {
    token: String,
    test: String,
    attempt: String,
    action: Action,
    creating: bool,
    state: State,
    #[serde(default)]
    id: Option<String>,
    #[serde(default, with = "humantime_serde")]
    expires: Option<SystemTime>,
}

#[derive(Debug, Deserialize)]
#[serde(tag = "do", rename_all = "snake_case")]
enum Action {
    DeleteWorkspace { name: String },
    DeleteProvider { workspace: String, name: String },
    DeleteProfile { workspace: String, name: String, global: bool },
    Run { workspace: String, arguments: Vec<String>, folder: Option<PathBuf> },
}

impl From<Undo> for Claim {
    fn from(Undo { token, test, attempt, action, creating, state, id, expires }: Undo) -> Self {
        let to = |noun, workspace: &str, name: &str| Self::to(&Item::named(noun, workspace, name));
        let claim = match action {
            Action::DeleteWorkspace { name } => to(Noun::Workspace, &name, &name),
            Action::DeleteProvider { workspace, name } => to(Noun::Provider, &workspace, &name),
            Action::DeleteProfile { workspace, name, global: false } => to(Noun::Profile, &workspace, &name),
            Action::DeleteProfile { workspace, name, global: true } => to(Noun::GlobalProfile, &workspace, &name),
            Action::Run { workspace, arguments, folder } => {
                Self::deferring(DeferredCommand { arguments, folder }, &workspace)
            }
        };
        Self { token, test, attempt, creating, state, id, expires, ..claim }
    }
}
