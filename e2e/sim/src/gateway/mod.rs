//! Stands in for the gateway. Like the real one, it keeps its records apart from the Sandbox resources.
//!
//! Unlike the real one, it survives any failed request and its own death. A call first stores the phase that
//! it wants (`lifecycle`), and then asks Kubernetes for it (`driver`). Whatever fails is tried again, from a
//! fresh read, by the periodic pass (`reconciler`). As 0.1 it has one defect, which that documents: a
//! driver operation that its death interrupts stays pending.

mod assets;
mod call;
mod catalog;
mod driver;
mod exec;
mod lifecycle;
mod phases;
mod profiles;
mod races;
mod reconciler;
mod requests;
mod sandbox;
mod serve;
mod validate;
mod warm_pool;

use std::collections::HashMap;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Result, bail};
use futures_util::StreamExt;
use kube::ResourceExt;
use kube::api::DynamicObject;
use kube::runtime::watcher::Config;

use self::catalog::Catalog;
use self::sandbox::Sandbox;
use crate::objects::{Kube, changes};
use crate::protocol::Phase;
use crate::scratch::Scratch;

const ID_LABEL: &str = "openshell.ai/sandbox-id";
const MANAGED_BY_US: &str = "openshell.ai/managed-by=openshell";

/// Every simulated gateway of one lane. A request's namespace says which of them it is for.
struct Gateway {
    kube: Kube,
    scratch: Scratch,
    store: Mutex<Store>,
}

struct Store {
    /// By id.
    sandboxes: HashMap<String, Arc<Sandbox>>,
    catalog: Catalog,
    /// For a gateway's namespace and a workspace, the name of the spare Sandbox resource.
    spares: HashMap<(String, String), String>,
}

impl Store {
    /// The sandboxes of the gateway in `namespace`, oldest first.
    fn sandboxes_of(&self, namespace: &str) -> Vec<Arc<Sandbox>> {
        let all = self.sandboxes.values();
        let mut found: Vec<_> = all.filter(|sandbox| sandbox.behaviour.namespace == namespace).cloned().collect();
        found.sort_by_key(|sandbox| sandbox.created);
        found
    }

    fn find(&self, namespace: &str, workspace: &str, name: &str) -> Option<Arc<Sandbox>> {
        let mut named = self.sandboxes.values().filter(|sandbox| sandbox.name == name);
        named.find(|sandbox| sandbox.behaviour.namespace == namespace && sandbox.workspace == workspace).cloned()
    }
}

pub(crate) async fn run(kube: Kube, scratch: Scratch) -> Result<()> {
    let store = Store { sandboxes: HashMap::new(), catalog: Catalog::load(&scratch)?, spares: HashMap::new() };
    let gateway = Arc::new(Gateway { kube, scratch, store: Mutex::new(store) });
    for sandbox in Sandbox::load_all(&gateway.scratch)? {
        gateway.track(&mut gateway.store(), sandbox);
    }
    tokio::select! {
        result = gateway.serve() => result,
        () = gateway.retry_for_ever() => bail!("the gateway's retries ended"),
        () = gateway.list_for_ever() => bail!("the gateway's lists ended"),
        () = gateway.follow_resources() => bail!("the gateway's watch ended"),
    }
}

impl Gateway {
    fn store(&self) -> MutexGuard<'_, Store> {
        self.store.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn track(self: &Arc<Self>, store: &mut Store, sandbox: Sandbox) -> Arc<Sandbox> {
        let sandbox = Arc::new(sandbox);
        store.sandboxes.insert(sandbox.id.clone(), Arc::clone(&sandbox));
        tokio::spawn(Arc::clone(self).clean_up_after_stops(Arc::clone(&sandbox)));
        sandbox
    }

    fn forget(&self, sandbox: &Sandbox) {
        if sandbox.is_orphaned {
            return sandbox.enter(Phase::Error);
        }
        self.store().sandboxes.remove(&sandbox.id);
        sandbox.erase();
    }

    /// The record that `resource` belongs to. The gateway never adopts or removes a resource without one.
    fn owner_of(&self, resource: &DynamicObject) -> Option<Arc<Sandbox>> {
        self.store().sandboxes.get(resource.labels().get(ID_LABEL)?).cloned()
    }

    async fn follow_resources(&self) {
        let mut resources = pin!(changes(self.kube.all_sandboxes(), Config::default().labels(MANAGED_BY_US)));
        while let Some((resource, gone)) = resources.next().await {
            match self.owner_of(&resource) {
                Some(sandbox) if gone => self.forget(&sandbox),
                Some(sandbox) => sandbox.observe(&resource),
                None => {}
            }
        }
    }
}
