//! The values that the lane gives the chart, under whichever keys that chart has for them.

use anyhow::{Context, Result};
use sandbox_harness_core::model::upstream::chart::{self as keys, IMAGES, Keys};
use sandbox_harness_core::util::yaml;
use serde_json::{Value, json};

use super::chart::{Chart, ImageName};
use crate::{Helm, RELEASE};

/// The chart's own defaults, which show what it can do.
pub struct ChartValues(Value);

impl ChartValues {
    pub fn ask(helm: &Helm, chart: &Chart) -> Result<Self> {
        let shown = helm.tool(&["show", "values"]).args(&chart.reference).run()?;
        let documents = yaml::documents(shown.as_bytes()).context("could not read the chart's values")?;
        Ok(Self(documents.into_iter().next().unwrap_or_default()))
    }

    /// Whether a sandbox's Pod needs OpenShift's privileged SCC.
    pub fn needs_privileged_scc(&self) -> bool {
        self.key(keys::SANDBOX_RUNTIME).is_none()
    }

    /// Whether its gateway is likely to take a client certificate for a login. Only the gateway can say for sure.
    pub fn expects_certificate_login(&self) -> bool {
        self.key(keys::SANDBOX_RUNTIME).is_some()
    }

    /// The values that the user's files may override.
    pub fn defaults(&self) -> Result<Value> {
        let mut values = json!({});
        self.require(&mut values, keys::DISABLE_TLS, false)?;
        // An older gateway's handshake demands a certificate, but that does not count as a user's login. On a
        // newer one it does, and `true` would let in a caller that has none.
        self.require(&mut values, keys::ALLOW_UNAUTHENTICATED, !self.expects_certificate_login())?;
        // A loaded image must not be pulled again, even if its tag is `latest`.
        keys::PULL_POLICIES.into_iter().for_each(|keys| self.offer(&mut values, keys, "IfNotPresent"));
        self.offer(&mut values, keys::FENCE_IS_ENFORCED, true);
        Ok(values)
    }

    /// The values for the database whose URI is in `secret`, as production runs it. The user's files may override them.
    pub fn with_database(&self, secret: &str) -> Result<Value> {
        let mut values = self.with_only(keys::DATABASE_SECRET, secret)?;
        self.require(&mut values, keys::WORKLOAD, "deployment").map(|()| values)
    }

    /// The values that the lane relies on, or that a flag or a variable asks for.
    pub fn overrides(&self, chart: &Chart, replicas: Option<usize>) -> Result<Value> {
        let mut values = json!({ "fullnameOverride": RELEASE });
        replicas.map_or(Ok(()), |count| self.require(&mut values, keys::REPLICAS, count))?;
        self.require(&mut values, keys::TELEMETRY, false)?;
        if let Some(address) = chart.host_address {
            self.require(&mut values, keys::HOST_ADDRESS, address.to_string())?;
        }
        for (image, name) in IMAGES.iter().zip(&chart.image_names) {
            let parts = self.image(image.keys, name);
            match parts.as_object().is_some_and(|parts| !parts.is_empty()) {
                // Every release has a gateway, but not every other image.
                true if image.name == "gateway" => self.require(&mut values, image.keys, parts)?,
                true => self.offer(&mut values, image.keys, parts),
                false => {}
            }
        }
        Ok(values)
    }

    /// The values that put `host` into the gateway's certificate, if the chart can do that.
    pub fn with_certificate_for(&self, host: &str) -> Value {
        let mut values = json!({});
        self.offer(&mut values, keys::CERTIFICATE_NAMES, [host]);
        values
    }

    /// Values with that one setting.
    pub fn with_only(&self, keys: Keys, value: impl Into<Value>) -> Result<Value> {
        let mut values = json!({});
        self.require(&mut values, keys, value).map(|()| values)
    }

    /// `name`, cut into the parts that the chart has keys for.
    fn image(&self, keys: Keys, name: &ImageName) -> Value {
        let has = |part: &str| self.key(keys).is_some_and(|key| self.0.pointer(&format!("{key}/{part}")).is_some());
        let mut parts = json!({});
        match name.repository.as_deref() {
            Some(whole) if has("registry") => {
                let (registry, repository) = whole.split_once('/').unwrap_or(("docker.io/library", whole));
                (parts["registry"], parts["repository"]) = (registry.into(), repository.into());
            }
            Some(whole) => parts["repository"] = whole.into(),
            None => {}
        }
        match (&name.tag, &name.digest) {
            (_, Some(digest)) if has("digest") => parts["digest"] = digest.clone().into(),
            (tag, Some(digest)) => parts["tag"] = format!("{}@{digest}", tag.as_deref().unwrap_or("latest")).into(),
            (Some(tag), None) => parts["tag"] = tag.clone().into(),
            (None, None) => {}
        }
        parts
    }

    fn key(&self, keys: Keys) -> Option<&'static str> {
        keys::first(&self.0, keys).map(|(key, _)| key)
    }

    /// Sets a value if the chart takes it.
    fn offer(&self, values: &mut Value, keys: Keys, value: impl Into<Value>) {
        if let Some(key) = self.key(keys) {
            *key.split('/').skip(1).fold(values, |at, part| &mut at[part]) = value.into();
        }
    }

    /// Sets a value that the lane cannot do without. Helm would ignore a key that the chart does not know.
    fn require(&self, values: &mut Value, keys: Keys, value: impl Into<Value>) -> Result<()> {
        self.key(keys).with_context(|| {
            let wanted = keys::spelled(keys);
            let found = Vec::from_iter(self.0.as_object().into_iter().flatten().map(|(key, _)| key.as_str()));
            format!("the chart has no value {wanted}, which the lane must set; it has: {}", found.join(", "))
        })?;
        self.offer(values, keys, value);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::super::chart::tests::chart;
    use super::*;

    const OLD: &str = "
        image: { repository: a, tag: '' }
        supervisor: { image: { repository: b, tag: '', pullPolicy: '' } }
        server: { disableTls: false, telemetryEnabled: true, auth: { allowUnauthenticatedUsers: false } }";
    const NEW: &str = "
        global: { image: { pullPolicy: Always } }
        gateway: { disableTls: false, image: { registry: '', repository: a, tag: '', digest: '' } }
        sandboxRuntime: { image: { registry: '', repository: c, tag: '', digest: '' } }
        server: { telemetryEnabled: true, auth: { allowUnauthenticatedUsers: false } }";

    fn values(yaml: &str) -> ChartValues {
        ChartValues(yaml::documents(yaml.as_bytes()).unwrap().remove(0))
    }

    #[test]
    fn the_keys_are_the_charts_whatever_the_clis_version() {
        let settings = [("OPENSHELL_REGISTRY", "localhost:5000/team/"), ("IMAGE_TAG", "123")];
        let (old, new, chart) = (values(OLD), values(NEW), chart("0.0.111", &settings).unwrap());
        let all = [old.defaults(), old.overrides(&chart, None), new.defaults(), new.overrides(&chart, None)];
        insta::assert_snapshot!(all.map(|values| values.unwrap().to_string()).join("\n"), @r#"
        {"server":{"auth":{"allowUnauthenticatedUsers":true},"disableTls":false},"supervisor":{"image":{"pullPolicy":"IfNotPresent"}}}
        {"fullnameOverride":"openshell","image":{"repository":"localhost:5000/team/gateway","tag":"123"},"server":{"telemetryEnabled":false},"supervisor":{"image":{"repository":"localhost:5000/team/supervisor","tag":"123"}}}
        {"gateway":{"disableTls":false},"global":{"image":{"pullPolicy":"IfNotPresent"}},"server":{"auth":{"allowUnauthenticatedUsers":false}}}
        {"fullnameOverride":"openshell","gateway":{"image":{"registry":"localhost:5000","repository":"team/gateway","tag":"123"}},"sandboxRuntime":{"image":{"registry":"localhost:5000","repository":"team/sandbox","tag":"123"}},"server":{"telemetryEnabled":false}}
        "#);
        assert_eq!((old.needs_privileged_scc(), new.needs_privileged_scc()), (true, false));
    }

    #[test]
    fn a_digest_is_kept_where_the_chart_has_no_key_for_it() {
        let chart = chart("0.0.111", &[("GATEWAY_IMAGE", "host:5000/gw:7@sha256:ab")]).unwrap();
        let [old, new] = [OLD, NEW].map(|yaml| values(yaml).overrides(&chart, None).unwrap());
        assert_eq!(old["image"], json!({ "repository": "host:5000/gw", "tag": "7@sha256:ab" }));
        assert_eq!(
            new["gateway"]["image"],
            json!({ "registry": "host:5000", "repository": "gw", "digest": "sha256:ab" })
        );
    }

    #[test]
    fn a_chart_that_would_ignore_a_needed_value_is_refused() {
        assert_eq!(
            values("{ tls: {}, web: {} }").defaults().unwrap_err().to_string(),
            "the chart has no value gateway.disableTls or server.disableTls, which the lane must set; it has: tls, web"
        );
    }
}
