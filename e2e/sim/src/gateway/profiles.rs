//! Provider profiles, which say where a provider's credentials may go.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::Behaviour;
use crate::grpc::Status;
use crate::grpc::messages::{Diagnostic, ImportProfilesRequest, ImportProfilesResponse, One, Profile};
use crate::protocol::Deletion;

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
            None if behaviour.modern => Err(Status::InvalidArgument.error(format_args!(
                "provider profile '{kind}' not found; import a matching profile before using this provider type"
            ))),
            None => Err(Status::InvalidArgument.error(format_args!("unsupported provider type or profile: {kind}"))),
        }
    }

    /// Imports all or none. As on the real gateway, the call succeeds either way, and its reply says which.
    pub(super) fn import(
        &mut self,
        behaviour: &Behaviour,
        scope: Option<&str>,
        request: ImportProfilesRequest,
    ) -> Result<ImportProfilesResponse> {
        let mut response = ImportProfilesResponse::default();
        for One { item: Profile { id, .. } } in &request.profiles {
            if self.find(behaviour, scope, id).is_some() {
                let message = format!("provider profile '{id}' already exists");
                response.diagnostics.push(Diagnostic { profile_id: id.clone(), message, severity: "error".into() });
            }
        }
        response.imported = response.diagnostics.is_empty();
        if response.imported {
            for One { item } in &request.profiles {
                let document = item.document()?;
                response.profiles.push(imported(scope, &document)?);
                self.0.push((scope.map(String::from), document));
            }
        }
        Ok(response)
    }

    pub(super) fn list(&self, scope: Option<&str>) -> Result<Vec<Profile>> {
        let visible = self.0.iter().filter(|(place, _)| place.is_none() || place.as_deref() == scope);
        visible.map(|(place, document)| imported(place.as_deref(), document)).collect()
    }

    pub(super) fn get(&self, behaviour: &Behaviour, scope: Option<&str>, id: &str) -> Result<Profile> {
        if let Some(at) = self.position(scope, id).or_else(|| self.position(None, id)) {
            let (place, document) = &self.0[at];
            return imported(place.as_deref(), document);
        }
        let built_in = self.find(behaviour, None, id).ok_or_else(missing)?;
        Ok(Profile { source: "builtin".into(), ..Profile::of(&built_in)? })
    }

    pub(super) fn delete(&mut self, scope: Option<&str>, id: &str) -> Result<Deletion> {
        self.0.remove(self.position(scope, id).ok_or_else(missing)?);
        Ok(Deletion::Completed)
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

fn imported(workspace: Option<&str>, document: &Value) -> Result<Profile> {
    let scope = if workspace.is_some() { "workspace" } else { "platform" };
    Ok(Profile { source: "user".into(), scope: scope.into(), ..Profile::of(document)? })
}

fn missing() -> anyhow::Error {
    Status::NotFound.error("provider profile not found")
}
