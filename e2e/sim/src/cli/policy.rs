//! `openshell policy`, and reading a policy file.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::arguments::{Format, PolicyVerb};
use super::client::Client;
use crate::grpc::Method;
use crate::policy::Policy;

const SECTIONS: [&str; 6] =
    ["version", "filesystem_policy", "landlock", "process", "network_policies", "network_middlewares"];

/// Reads a policy's YAML. Only its top level is checked.
pub(super) fn read(path: &Path) -> Result<Value> {
    let text = std::fs::read_to_string(path);
    let text = text.with_context(|| format!("failed to read sandbox policy from {}", path.display()))?;
    let parse = || {
        let document: serde_json::Map<_, _> = serde_saphyr::from_str(&text)?;
        for section in document.keys() {
            ensure!(SECTIONS.contains(&section.as_str()), "unknown field `{section}`");
        }
        ensure!(document.contains_key("version"), "missing field `version`");
        Ok(document.into())
    };
    parse().context("failed to parse sandbox policy YAML")
}

impl Client {
    pub(super) fn policy(&self, verb: PolicyVerb) -> Result<()> {
        match verb {
            PolicyVerb::Set { name, policy, wait, .. } => self.set_policy(&name, read(&policy)?, wait),
            PolicyVerb::Get { name, full, output } => self.get_policy(&name, full, output),
        }
    }

    /// The new policy applies at once, whereas a real supervisor takes up to 10 s to load it.
    fn set_policy(&self, name: &str, document: Value, wait: bool) -> Result<()> {
        let before = self.locate(name)?;
        self.ask_simulator::<()>(Method::SetPolicy, name, document)?;
        let policy = Policy::of(&before.files)?;
        let (version, hash, tick) = (policy.version, &policy.hash()[..12], self.style.tick());
        if version == before.record.current_policy_version {
            eprintln!("{} Policy unchanged (version {version}, hash: {hash})", self.style.dim("·"));
            return Ok(());
        }
        eprintln!("{tick} Policy version {version} submitted (hash: {hash})");
        if wait {
            eprintln!("{tick} Policy version {version} loaded (active version: {version})");
        }
        Ok(())
    }

    fn get_policy(&self, name: &str, full: bool, output: Format) -> Result<()> {
        let policy = Policy::of(&self.locate(name)?.files)?;
        let (version, hash) = (policy.version, policy.hash());
        if output == Format::Json {
            let mut described = json!({
                "scope": "sandbox", "sandbox": name, "version": version, "active_version": version, "hash": hash,
                "status": "effective", "config_revision": version, "policy_source": "sandbox",
            });
            if full {
                described["policy"] = policy.document;
            }
            println!("{described:#}");
        } else {
            println!("Version:      {version}\nHash:         {hash}\nStatus:       Effective");
            println!("Source:       sandbox\nConfig rev:   {version}");
            if full {
                print!("---\n{}", serde_saphyr::to_string(&policy.document)?);
            }
        }
        Ok(())
    }
}
