//! Kubeconfigs other than the administrator's.

use std::fs;
use std::path::PathBuf;

use serde_json::Value;

use super::{World, unique};

impl World {
    /// The lane's kubeconfig, changed by `edit`.
    pub fn kubeconfig(&self, edit: impl FnOnce(&mut Value)) -> PathBuf {
        let mut config = serde_json::from_slice(&fs::read(self.get("KUBECONFIG")).unwrap()).unwrap();
        edit(&mut config);
        self.write(&format!("kubeconfig-{}", unique()), config)
    }

    /// A kubeconfig for an account that may use `resources` in this world's namespace, and nothing else.
    pub fn account_for(&self, resources: &str) -> PathBuf {
        let (resources, account) =
            (format!("--resource={resources}"), format!("--serviceaccount={}:limited", self.namespace));
        self.kubectl(["create", "role", "limited", "--verb=*", &resources]);
        self.kubectl(["create", "rolebinding", "limited", "--role=limited", &account]);
        self.account("limited")
    }

    /// A kubeconfig for a service account that has only the rights that the test gives it.
    pub fn account(&self, name: &str) -> PathBuf {
        self.kubectl(["create", "serviceaccount", name]);
        let token = self.kubectl(["create", "token", name]);
        self.kubeconfig(|config| config["users"][0]["user"]["token"] = token.trim().into())
    }
}
