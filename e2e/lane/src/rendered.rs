//! What a release will be, read from the gateway's configuration as the chart renders it. That holds
//! whichever values asked for it.

use anyhow::{Context, Result, ensure};
use sandbox_harness_core::model::upstream::chart::{
    DATABASE_SECRET, DATABASE_URL, Keys, NETWORK_POLICIES, config, first,
};
use sandbox_harness_core::util::process::quote_under;
use sandbox_harness_core::util::yaml;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::RELEASE;
use crate::state::layout::Layout;

/// A chart with its values, ready for Helm.
#[derive(Clone, Serialize, Deserialize)]
pub struct ChartInstall {
    /// What follows the release's name.
    pub arguments: Vec<String>,
    pub facts: ReleaseFacts,
    pub topology: Option<String>,
    pub needs_privileged_scc: bool,
    pub expects_certificate_login: bool,
}

/// What the lane must know of a release to reach it, to audit it and to remove it.
#[derive(Clone, Serialize, Deserialize)]
pub struct ReleaseFacts {
    pub layout: Layout,
    /// The Secret with the client certificate, or `None` if the values ask for plaintext.
    pub client_secret: Option<String>,
    pub database: Database,
}

/// Where the gateway keeps its records.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Database {
    /// In SQLite, on the release's own volume.
    Embedded,
    /// At the URI in this Secret.
    InSecret(String),
    /// At a URI in the values, which may hold a password.
    InValues,
}

impl ReleaseFacts {
    /// Fails unless a release with the `changed` facts can still be reached, audited and removed by this one.
    pub fn check_holds(&self, changed: &Self) -> Result<()> {
        let (old, new) = (&self.layout, &changed.layout);
        let is_known = |secret| old.generated_secrets.contains(secret);
        for (holds, what) in [
            (old.sandbox_namespace == new.sandbox_namespace, "the sandboxes' namespace"),
            (old.sandbox_account == new.sandbox_account, "the sandboxes' service account"),
            (old.workspace_mode == new.workspace_mode, "the workspace mode"),
            (old.gateway_id == new.gateway_id, "the gateway's id"),
            (self.client_secret == changed.client_secret, "the client's certificate"),
            (self.database == changed.database, "the database"),
            (new.generated_secrets.iter().all(is_known), "the Secrets that the chart generates"),
        ] {
            ensure!(holds, "that would change {what}, which is fixed for as long as the lane is up");
        }
        Ok(())
    }
}

pub struct Rendered {
    /// The JSON of `helm install --dry-run`.
    dry_run: Value,
    /// The gateway's configuration file, and what it says.
    text: String,
    config: Value,
}

impl Rendered {
    pub fn new(dry_run: Value) -> Result<Self> {
        let objects = yaml::documents::<Value>(dry_run["manifest"].as_str().unwrap_or_default().as_bytes());
        let objects = objects.context("could not read the manifest that the chart renders")?;
        let mut maps = objects.iter().filter(|object| object["kind"] == "ConfigMap");
        let text = maps.find_map(|map| map["data"][config::FILE].as_str()).with_context(|| {
            let name = |object: &Value| format!("{} {}", object["kind"], object["metadata"]["name"]).replace('"', "");
            let names = Vec::from_iter(objects.iter().map(name)).join(", ");
            format!("the chart has no ConfigMap with a {}, to say where sandboxes go; it has: {names}", config::FILE)
        })?;
        let config = toml::from_str(text).with_context(|| format!("could not read the chart's {}", config::FILE))?;
        Ok(Self { text: text.into(), config, dry_run })
    }

    pub fn facts(&self, namespace: &str) -> Result<ReleaseFacts> {
        let text = |keys| self.value(keys).and_then(Value::as_str).filter(|text| !text.is_empty());
        let database = match (text(DATABASE_SECRET), text(DATABASE_URL)) {
            (Some(secret), _) => Database::InSecret(secret.into()),
            (None, Some(url)) if !url.starts_with("sqlite:") => Database::InValues,
            (None, _) => Database::Embedded,
        };
        Ok(ReleaseFacts { layout: self.layout(namespace)?, client_secret: self.client_secret(), database })
    }

    /// Where the release in `namespace` will put things. To guess would be to audit the wrong place.
    fn layout(&self, namespace: &str) -> Result<Layout> {
        let needed = |keys: Keys| {
            self.text(keys).with_context(|| {
                let (key, found) = (keys[0][1..].replace('/', "."), quote_under("it is", &self.text));
                format!("the chart's {} has no {key}{found}", config::FILE)
            })
        };
        let hooks = self.dry_run["hooks"].as_array().into_iter().flatten().filter_map(|hook| hook["manifest"].as_str());
        let secrets = hooks.flat_map(str::split_whitespace).filter_map(|word| word.split_once("-secret-name="));
        Ok(Layout {
            namespace: namespace.into(),
            sandbox_namespace: needed(config::NAMESPACE)?,
            sandbox_account: needed(config::ACCOUNT)?,
            workspace_mode: needed(config::WORKSPACE_MODE)?,
            gateway_id: needed(config::GATEWAY_ID)?,
            generated_secrets: secrets.map(|(_, name)| name.into()).collect(),
        })
    }

    /// The Secret with the client certificate, or `None` if the values ask for plaintext.
    pub fn client_secret(&self) -> Option<String> {
        let is_plaintext = first(&self.config, config::DISABLE_TLS).is_some_and(|(_, value)| value == true);
        (!is_plaintext).then(|| self.text(config::CLIENT_SECRET).unwrap_or(format!("{RELEASE}-client-tls")))
    }

    pub fn topology(&self) -> Option<String> {
        self.text(config::TOPOLOGY)
    }

    /// OpenShell's own tests expect the usual id. But without the NetworkPolicy that names its gateway,
    /// only an id of this run's tells a managed namespace from one of another gateway.
    pub fn needs_own_gateway_id(&self) -> bool {
        self.value(NETWORK_POLICIES).is_some_and(|value| value == false)
            && self.text(config::WORKSPACE_MODE).is_some_and(|mode| mode == "managed")
            && self.text(config::GATEWAY_ID).is_some_and(|id| id == RELEASE)
    }

    /// One of the chart's values, as it was given or else by default.
    fn value(&self, keys: Keys) -> Option<&Value> {
        [&self.dry_run["config"], &self.dry_run["chart"]["values"]]
            .into_iter()
            .find_map(|all| Some(first(all, keys)?.1))
    }

    fn text(&self, keys: Keys) -> Option<String> {
        first(&self.config, keys)?.1.as_str().filter(|text| !text.is_empty()).map(String::from)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn rendered(driver: &str, policies: bool) -> Rendered {
        let file = format!("[openshell.gateway]\nsandbox_namespace = 'old'\n[openshell.drivers.kubernetes]\n{driver}");
        let map = json!({ "kind": "ConfigMap", "data": { "gateway.toml": file } });
        let dry_run = json!({
            "manifest": format!("---\n# Source: a.yaml\nkind: Service\n---\n{map}\n"),
            "hooks": [{ "manifest": "args:\n - generate-certs\n - --jwt-secret-name=openshell-jwt-keys\n" }],
            "config": { "networkPolicy": { "enabled": policies } },
        });
        Rendered::new(dry_run).unwrap()
    }

    #[test]
    fn the_layout_is_the_gateways_own_and_is_never_guessed() {
        let driver = "service_account_name = 'boxes'\nworkspace_mode = 'shared'\ngateway_id = 'g'\n";
        let layout = |driver: &str| rendered(driver, true).layout("gw");
        let old = layout(driver).unwrap();
        assert_eq!([old.sandbox_namespace, old.sandbox_account, old.gateway_id], ["old", "boxes", "g"]);
        assert_eq!(old.generated_secrets, ["openshell-jwt-keys"]);
        assert_eq!(layout(&format!("{driver}namespace = 'new'")).unwrap().sandbox_namespace, "new");
        insta::assert_snapshot!(layout("account = 'boxes'").unwrap_err(), @r"
        the chart's gateway.toml has no openshell.drivers.kubernetes.service_account_name; it is:
          [openshell.gateway]
          sandbox_namespace = 'old'
          [openshell.drivers.kubernetes]
          account = 'boxes'
        ");
        let error = Rendered::new(json!({ "manifest": "{ kind: Pod, metadata: { name: a } }" })).err().unwrap();
        assert!(error.to_string().ends_with("to say where sandboxes go; it has: Pod a"), "{error}");
    }

    #[test]
    fn the_gateway_gets_an_id_of_its_own_only_where_nothing_else_marks_its_namespaces() {
        let needs = |policies, id: &str| {
            rendered(&format!("workspace_mode = 'managed'\ngateway_id = '{id}'"), policies).needs_own_gateway_id()
        };
        assert_eq!([needs(true, "openshell"), needs(false, "openshell"), needs(false, "mine")], [false, true, false]);
    }
}
