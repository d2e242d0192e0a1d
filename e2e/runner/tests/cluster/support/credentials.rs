//! Kubeconfigs other than the administrator's.

use std::fs;
use std::path::PathBuf;

use serde_json::Value;

use super::World;

impl World {
    /// The lane's kubeconfig, changed by `edit`.
    pub fn kubeconfig(&self, edit: impl FnOnce(&mut Value)) -> PathBuf {
        let mut config = serde_json::from_slice(&fs::read(self.get("KUBECONFIG")).unwrap()).unwrap();
        edit(&mut config);
        self.write(&format!("kubeconfig-{}", fastrand::u32(..)), config)
    }

    /// A kubeconfig for a service account that has only the rights that the test gives it.
    pub fn account(&self, name: &str) -> PathBuf {
        self.kubectl(["create", "serviceaccount", name]);
        let token = self.kubectl(["create", "token", name]);
        self.kubeconfig(|config| config["users"][0]["user"]["token"] = token.trim().into())
    }
}
