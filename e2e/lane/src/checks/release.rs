//! What the lanes assume of OpenShell's chart, checked on a release that is installed.

use anyhow::{Context, Result, ensure};
use sandbox_harness_core::model::upstream::chart::{EXPECTED, GRPC_PORT, HEALTH_PORT, first, spelled};
use sandbox_harness_core::util::yaml;
use serde_json::{Value, json};

use crate::rendered::Rendered;
use crate::{Config, Helm, RELEASE};

/// The gateway's release, as Helm has stored it. Its values can hold secrets, so errors name only their keys.
pub struct InstalledRelease {
    namespace: String,
    values: Value,
    manifest: String,
}

impl InstalledRelease {
    /// Fails if the lane has no release that this user may read.
    pub fn read(config: &Config) -> Result<Self> {
        let namespace = config.environment.text("OPENSHELL_E2E_KUBE_NAMESPACE");
        let helm = Helm::new(config, namespace.as_ref().unwrap_or(&config.settings.namespace))?;
        ensure!(helm.has_gateway(None)?, "the gateway's namespace has no Helm release named {RELEASE}");
        let values = helm.tool(&["get", "values", RELEASE, "--all", "--output=json"]).run()?;
        Ok(Self {
            values: serde_json::from_str(&values).context("could not read the release's values")?,
            manifest: helm.tool(&["get", "manifest", RELEASE]).run()?,
            namespace: helm.namespace,
        })
    }

    /// Fails unless the chart has a key for each setting that some lane gives it.
    pub fn check_values(&self) -> Result<()> {
        let missing = EXPECTED.into_iter().filter(|keys| first(&self.values, keys).is_none());
        let missing = Vec::from_iter(missing.map(spelled));
        ensure!(missing.is_empty(), "it has no value for:\n{}", missing.join("\n"));
        Ok(())
    }

    /// Fails unless the gateway's configuration says where sandboxes go.
    pub fn check_configuration(&self) -> Result<()> {
        Rendered::new(json!({ "manifest": self.manifest }))?.facts(&self.namespace).map(drop)
    }

    /// Fails unless some container has the ports that a lane forwards.
    pub fn check_ports(&self) -> Result<()> {
        let objects: Vec<Value> = yaml::documents(self.manifest.as_bytes()).context("could not read its manifest")?;
        let mut names = Vec::new();
        objects.iter().for_each(|object| collect_port_names(object, &mut names));
        let has_both = names.contains(&GRPC_PORT) && names.contains(&HEALTH_PORT);
        ensure!(has_both, "its containers' ports are named: {}", names.join(", "));
        Ok(())
    }
}

fn collect_port_names<'a>(value: &'a Value, names: &mut Vec<&'a str>) {
    match value {
        Value::Object(port) if port.contains_key("containerPort") => names.extend(value["name"].as_str()),
        Value::Object(fields) => fields.values().for_each(|field| collect_port_names(field, names)),
        Value::Array(items) => items.iter().for_each(|item| collect_port_names(item, names)),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_that_was_renamed_is_a_difference() {
        let check = |name: &str| {
            let ports = json!([{ "name": name, "containerPort": 1 }, { "name": "health", "containerPort": 2 }]);
            let manifest = json!({ "spec": { "containers": [{ "name": "grpc", "ports": ports }] } }).to_string();
            InstalledRelease { namespace: String::new(), values: Value::Null, manifest }.check_ports()
        };
        check("grpc").unwrap();
        assert_eq!(check("api").unwrap_err().to_string(), "its containers' ports are named: api, health");
    }
}
