//! A provider's credential. A sandbox sees only a placeholder, which its proxy fills in on the way out.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::policy::has_endpoint;
use crate::scratch::{SandboxFiles, load};

#[derive(Serialize, Deserialize)]
pub(crate) struct Credential {
    pub(crate) key: String,
    pub(crate) value: String,
    /// The provider's profile. The value goes only to its `endpoints`.
    pub(crate) profile: Value,
}

impl Credential {
    pub(crate) fn placeholder(&self) -> String {
        format!("openshell:resolve:env:{}", self.key)
    }

    /// Those of the sandbox's credentials that may go to this endpoint. Longer keys come first, as one
    /// placeholder may begin with another.
    pub(crate) fn bound_to(sandbox: &SandboxFiles, host: &str, port: u16) -> Result<Vec<Self>> {
        let mut all: Vec<Self> = load(&sandbox.credentials())?.unwrap_or_default();
        all.retain(|credential| has_endpoint(&credential.profile, host, port));
        all.sort_by_key(|credential| std::cmp::Reverse(credential.key.len()));
        Ok(all)
    }
}
