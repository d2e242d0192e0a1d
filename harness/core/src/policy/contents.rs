//! Which objects in a namespace are somebody else's. Owning a namespace is not owning what others have put in it.

use std::collections::HashSet;

use super::lane::{RECORD_LABEL, RUN_LABEL, looks_like_part};
use crate::model::names::RunId;
use crate::model::object::{Kind, Object};
use crate::model::upstream::{WEBHOOK_CERTIFICATE, is_made_by_a_gateway};

/// These only describe other objects, or say who is at work.
const BOOKKEEPING: [&str; 3] = ["Event", "Endpoints", "Lease"];

/// What an operator puts into every namespace, under an owner of its own that has none.
const SETTINGS: [&str; 4] = ["ServiceAccount", "Role", "RoleBinding", "ConfigMap"];

/// The service accounts that Kubernetes and OpenShift give every namespace.
const ACCOUNTS: [&str; 3] = ["default", "builder", "deployer"];

/// Every object of one namespace.
pub struct Contents {
    pub objects: Vec<Object>,
    /// The kinds that were listed, which are all that have a namespace.
    pub kinds: Vec<Kind>,
    /// The objects of a namespace that nobody uses. The cluster gives every namespace the like.
    pub of_an_unused_namespace: Vec<Object>,
}

impl Contents {
    /// What would be lost with the namespace, and is not known to be `run`'s, its gateway's or the cluster's.
    ///
    /// An object that another one owns is left out, because its owner stands for it.
    pub fn of_others(&self, run: &RunId) -> Vec<&Object> {
        let kinds = HashSet::<&str>::from_iter(self.kinds.iter().map(|kind| kind.name));
        let everywhere = HashSet::<_>::from_iter(self.of_an_unused_namespace.iter().map(|it| (it.kind, &it.name)));
        let is_harmless = |object: &Object| {
            let has_owner = object.owner_references.iter().any(|owner| kinds.contains(&*owner.kind));
            let is_an_operators = !object.owner_references.is_empty() && SETTINGS.contains(&object.kind.name);
            object.is_terminating()
                || has_owner
                || is_an_operators
                || BOOKKEEPING.contains(&object.kind.name)
                || everywhere.contains(&(object.kind, &object.name))
                || is_in_every_namespace(object)
                || is_the_lanes(object, run)
        };
        self.objects.iter().filter(|object| !is_harmless(object)).collect()
    }
}

fn is_the_lanes(object: &Object, run: &RunId) -> bool {
    let runs = [RUN_LABEL, RECORD_LABEL].map(|key| object.label(key));
    if runs.iter().any(Option::is_some) {
        return runs.contains(&Some(run.as_str()));
    }
    // The lane's own sandboxes have been deleted by now, and another release shows by Helm's own record of it.
    looks_like_part(object, [])
        || is_made_by_a_gateway(object) && !Kind::SANDBOXES.contains(&object.kind)
        || object.kind == Kind::SECRET && object.name == WEBHOOK_CERTIFICATE
}

fn is_in_every_namespace(object: &Object) -> bool {
    let name = object.name.as_str();
    match object.kind.name {
        "ServiceAccount" => ACCOUNTS.contains(&name),
        "ConfigMap" => ["kube-root-ca.crt", "openshift-service-ca.crt", "istio-ca-root-cert"].contains(&name),
        "RoleBinding" => ["system:deployers", "system:image-builders", "system:image-pullers"].contains(&name),
        // Older releases of both give each account a token, and OpenShift a pull Secret, with no owner.
        "Secret" => matches!(
            name.split('-').collect::<Vec<_>>()[..],
            [account, "token" | "dockercfg", suffix] if ACCOUNTS.contains(&account) && suffix.len() == 5
        ),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const CONFIG_MAP: Kind = Kind::new("ConfigMap", "v1", "configmaps");

    #[test]
    fn only_what_somebody_else_has_put_there_keeps_a_namespace() {
        let object = |kind, mut metadata: Value, name: &str| {
            metadata["name"] = name.into();
            Object::of(kind, &json!({ "metadata": metadata }))
        };
        let labelled = |key: &str, value: &str| json!({ "labels": { key: value } });
        let owned_by = |kind: &str| json!({ "ownerReferences": [{ "kind": kind, "name": "a", "uid": "1" }] });
        let gateways = || labelled("openshell.ai/managed-by", "openshell");
        let contents = Contents {
            objects: vec![
                object(Kind::PVC, json!({}), "their-data"),
                object(Kind::SECRET, json!({}), "their-token-abcde"),
                object(CONFIG_MAP, labelled(RECORD_LABEL, "bbbbbb"), "their-lane"),
                object(
                    Kind::SANDBOXES[0],
                    json!({ "labels": { "openshell.ai/managed-by": "openshell", Object::ID_LABEL: "1" } }),
                    "their-sandbox",
                ),
                object(Kind::PVC, owned_by("DatabaseCluster"), "their-operators-data"),
                object(CONFIG_MAP, owned_by("DatabaseCluster"), "a-setting"),
                object(Kind::POD, owned_by("Deployment"), "owned"),
                object(Kind::PVC, json!({ "deletionTimestamp": "now" }), "going"),
                object(Kind::SERVICE, labelled(RUN_LABEL, "aaaaaa"), "ours"),
                object(Kind::SERVICE, labelled("app.kubernetes.io/instance", "openshell"), "openshell"),
                object(Kind::NETWORK_POLICY, gateways(), "ssh"),
                object(Kind::EVENT, json!({}), "news"),
                object(CONFIG_MAP, json!({}), "kube-root-ca.crt"),
                object(Kind::SECRET, json!({}), "builder-dockercfg-x7k2p"),
                object(Kind::SECRET, json!({}), "company-registry"),
            ],
            kinds: vec![Kind::DEPLOYMENT],
            of_an_unused_namespace: vec![object(Kind::SECRET, json!({}), "company-registry")],
        };
        let others = Vec::from_iter(contents.of_others(&"aaaaaa".parse().unwrap()).into_iter().map(|it| &*it.name));
        assert_eq!(others, ["their-data", "their-token-abcde", "their-lane", "their-sandbox", "their-operators-data"]);
    }
}
