//! Provider profiles, which say where a provider's credentials may go.

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::Behaviour;
use crate::protocol::{ProfileOperation, Status};

/// The types that 0.0.111 has built in, without their aliases. Later releases have none.
const BUILT_IN: [&str; 15] = [
    "anthropic",
    "aws-bedrock",
    "claude-code",
    "codex",
    "copilot",
    "deepinfra",
    "generic",
    "github",
    "gitlab",
    "google-cloud",
    "google-vertex-ai",
    "nvidia",
    "openai",
    "opencode",
    "outlook",
];

/// Each imported profile with its workspace, or with `None` if it is global.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Profiles(Vec<(Option<String>, Value)>);

impl Profiles {
    /// The profile for providers of this type in `workspace`.
    pub(super) fn of_type(&self, behaviour: &Behaviour, workspace: &str, kind: &str) -> Result<Value> {
        match [Some(workspace), None].into_iter().find_map(|scope| self.find(behaviour, scope, kind)) {
            Some(profile) => Ok(profile),
            None if behaviour.modern => {
                bail!("provider profile '{kind}' not found; import a matching profile before using this provider type")
            }
            None => bail!("unsupported provider type or profile: {kind}"),
        }
    }

    pub(super) fn apply(
        &mut self,
        behaviour: &Behaviour,
        scope: Option<&str>,
        operation: ProfileOperation,
    ) -> Result<Value> {
        let missing = || Status::NotFound.error("provider profile not found");
        match operation {
            ProfileOperation::Import(profile) => {
                let id = profile["id"].as_str().context("missing field `id`")?;
                ensure!(self.find(behaviour, scope, id).is_none(), "provider profile '{id}' already exists");
                self.0.push((scope.map(String::from), profile));
                Ok(Value::Null)
            }
            ProfileOperation::List => {
                let visible = self.0.iter().filter(|(place, _)| place.is_none() || place.as_deref() == scope);
                Ok(visible.map(|(_, profile)| profile.clone()).collect())
            }
            ProfileOperation::Export(id) => {
                [scope, None].into_iter().find_map(|scope| self.find(behaviour, scope, &id)).ok_or_else(missing)
            }
            ProfileOperation::Delete(id) => {
                let at = self.position(scope, &id).ok_or_else(missing)?;
                Ok(self.0.remove(at).1)
            }
        }
    }

    pub(super) fn any_in(&self, workspace: &str) -> bool {
        self.0.iter().any(|(scope, _)| scope.as_deref() == Some(workspace))
    }

    fn find(&self, behaviour: &Behaviour, scope: Option<&str>, id: &str) -> Option<Value> {
        let built_in = (!behaviour.modern && BUILT_IN.contains(&id)).then(|| json!({ "id": id }));
        self.position(scope, id).map(|at| self.0[at].1.clone()).or(built_in)
    }

    fn position(&self, scope: Option<&str>, id: &str) -> Option<usize> {
        self.0.iter().position(|(place, profile)| place.as_deref() == scope && profile["id"] == id)
    }
}
