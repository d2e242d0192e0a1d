//! A sandbox's policy. Only the hosts and ports of its `network_policies` have any effect.

use std::hash::{DefaultHasher, Hash, Hasher};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::scratch::{SandboxFiles, load};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Policy {
    /// Counts the changes, from 1.
    pub(crate) version: u32,
    pub(crate) document: Value,
}

impl Policy {
    /// The policy of a new sandbox. With no document it allows no connection.
    pub(crate) fn first(document: Option<Value>) -> Self {
        Self { version: 1, document: document.unwrap_or(json!({ "version": 1 })) }
    }

    pub(crate) fn of(sandbox: &SandboxFiles) -> Result<Self> {
        load(&sandbox.policy())?.context("the sandbox has no policy")
    }

    /// As long as the real gateway's SHA-256, and equal for equal documents.
    pub(crate) fn hash(&self) -> String {
        let mut hasher = DefaultHasher::new();
        self.document.to_string().hash(&mut hasher);
        format!("{:016x}", hasher.finish()).repeat(4)
    }

    /// The name of the rule that allows a connection, or the real supervisor's reason for denying it.
    pub(crate) fn rule_for(&self, host: &str, port: u16) -> Result<&str, String> {
        let Some(rules) = self.document["network_policies"].as_object().filter(|rules| !rules.is_empty()) else {
            return Err("network connections not allowed by policy".into());
        };
        rules
            .iter()
            .find(|(_, rule)| has_endpoint(rule, host, port))
            .map(|(name, _)| name.as_str())
            .ok_or_else(|| format!("endpoint {host}:{port} is not allowed by any policy"))
    }
}

/// Whether the `endpoints` of a policy's rule, or of a provider's profile, include this one.
pub(crate) fn has_endpoint(holder: &Value, host: &str, port: u16) -> bool {
    holder["endpoints"].as_array().into_iter().flatten().any(|endpoint| {
        let mut ports = endpoint["ports"].as_array().into_iter().flatten().chain([&endpoint["port"]]);
        endpoint["host"].as_str().is_some_and(|allowed| allowed.eq_ignore_ascii_case(host))
            && ports.any(|allowed| allowed == port)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_allows_only_its_own_hosts_and_ports() {
        let endpoints = json!([{ "host": "A.test", "port": 80 }, { "host": "b.test", "ports": [81, 82] }]);
        let policy = Policy::first(Some(json!({ "network_policies": { "web": { "endpoints": endpoints } } })));
        assert_eq!(policy.rule_for("a.test", 80), Ok("web"));
        assert_eq!(policy.rule_for("b.test", 82), Ok("web"));
        assert_eq!(policy.rule_for("a.test", 81).unwrap_err(), "endpoint a.test:81 is not allowed by any policy");
        assert_eq!(
            Policy::first(None).rule_for("a.test", 80).unwrap_err(),
            "network connections not allowed by policy"
        );
    }
}
