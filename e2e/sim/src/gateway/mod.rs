//! Stands in for the gateway. Like the real one, it keeps its records apart from the resources.

mod driver;
mod lifecycle;
mod reconciler;
mod sandbox;
mod validate;

use std::collections::{BTreeSet, HashMap};
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures_util::StreamExt;
use kube::ResourceExt;
use kube::api::DynamicObject;
use kube::runtime::watcher::Config;
use serde_json::{Value, json};

use self::sandbox::Sandbox;
use crate::Behaviour;
use crate::node::Node;
use crate::objects::{Kube, changes};
use crate::protocol::{Action, Deletion, Operation, Phase, Request, Status};

const ID_LABEL: &str = "openshell.ai/sandbox-id";
const MANAGED_BY_US: &str = "openshell.ai/managed-by=openshell";

pub(crate) struct Gateway {
    kube: Kube,
    node: Arc<Node>,
    store: Mutex<Store>,
}

#[derive(Default)]
struct Store {
    /// By id.
    sandboxes: HashMap<String, Arc<Sandbox>>,
    /// By the gateway's namespace and the workspace's name. `default` is always there.
    workspaces: BTreeSet<(String, String)>,
}

impl Store {
    fn within<'a>(&'a self, behaviour: &'a Behaviour, workspace: &'a str) -> impl Iterator<Item = &'a Arc<Sandbox>> {
        self.sandboxes
            .values()
            .filter(move |found| found.behaviour.namespace == behaviour.namespace && found.workspace == workspace)
    }
}

impl Gateway {
    pub(crate) fn new(kube: Kube, node: Arc<Node>) -> Arc<Self> {
        Arc::new(Self { kube, node, store: Mutex::default() })
    }

    fn store(&self) -> MutexGuard<'_, Store> {
        self.store.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The gateway never adopts or removes a resource that it has no record of.
    fn owner_of(&self, resource: &DynamicObject) -> Option<Arc<Sandbox>> {
        self.store().sandboxes.get(resource.labels().get(ID_LABEL)?).cloned()
    }

    fn forget(&self, sandbox: &Sandbox) {
        sandbox.enter(Phase::Deleting);
        self.store().sandboxes.remove(&sandbox.id);
    }

    /// Follows the resources, and reconciles them now and then.
    pub(crate) async fn run(self: Arc<Self>) {
        tokio::spawn(Arc::clone(&self).reconcile_for_ever());
        let mut resources = pin!(changes(self.kube.all_sandboxes(), Config::default().labels(MANAGED_BY_US)));
        while let Some((resource, gone)) = resources.next().await {
            match self.owner_of(&resource) {
                Some(sandbox) if gone => self.forget(&sandbox),
                Some(sandbox) => sandbox.observe(&resource),
                None => {}
            }
        }
    }

    pub(crate) async fn handle(self: Arc<Self>, request: Request) -> Result<Value> {
        let Request { behaviour, workspace, operation, .. } = request;
        let key = |workspace: &str| (behaviour.namespace.clone(), workspace.to_owned());
        if workspace != "default" && !self.store().workspaces.contains(&key(&workspace)) {
            return Err(Status::NotFound.error(format_args!("workspace '{workspace}' not found")));
        }
        match operation {
            Operation::Create(spec) => Ok(json!(self.create(behaviour, workspace, spec).await?.record())),
            Operation::List { selector } => {
                let wanted = validate::selector(&selector)?;
                let mut found: Vec<_> = self.store().within(&behaviour, &workspace).cloned().collect();
                found.retain(|sandbox| wanted.iter().all(|(key, value)| sandbox.spec.labels.get(key) == Some(value)));
                found.sort_by_key(|sandbox| sandbox.created);
                Ok(found.iter().map(|sandbox| json!(sandbox.record())).collect())
            }
            Operation::CreateWorkspace(name) => {
                validate::name(&name)?;
                ensure!(self.store().workspaces.insert(key(&name)), "workspace '{name}' already exists");
                Ok(Value::Null)
            }
            Operation::DeleteWorkspace(name) => {
                let mut store = self.store();
                ensure!(store.within(&behaviour, &name).next().is_none(), "workspace '{name}' still has sandboxes");
                ensure!(store.workspaces.remove(&key(&name)), "workspace '{name}' not found");
                Ok(Value::Null)
            }
            Operation::On { name, action } => {
                let found = self.store().within(&behaviour, &workspace).find(|sandbox| sandbox.name == name).cloned();
                match (found, action) {
                    (Some(sandbox), action) => self.act(&sandbox, action, &behaviour).await,
                    (None, Action::Delete) if behaviour.modern => Ok(json!(Deletion::AlreadyAbsent)),
                    (None, _) => Err(Status::NotFound.error("sandbox not found")),
                }
            }
        }
    }

    async fn act(&self, sandbox: &Sandbox, action: Action, behaviour: &Behaviour) -> Result<Value> {
        let (name, phase) = (&sandbox.name, sandbox.phase());
        match action {
            Action::Exec { .. } | Action::Locate if phase != Phase::Ready => {
                bail!("sandbox '{name}' is not ready (phase: {phase:?}); wait for it to reach Ready state")
            }
            Action::Exec { command, timeout_seconds } => {
                let timeout = Duration::from_secs(if timeout_seconds == 0 { 24 * 60 * 60 } else { timeout_seconds });
                return Ok(json!(self.node.exec(&sandbox.namespace, &sandbox.resource, &command, timeout).await?));
            }
            Action::Locate => {
                return Ok(json!(self.node.locate(&sandbox.namespace, &sandbox.resource).await.context("no Pod")?));
            }
            Action::Delete => return Ok(json!(self.delete(sandbox, behaviour).await?)),
            Action::Get => {}
            Action::AwaitProvisioned => match sandbox.leave(Phase::Provisioning).await? {
                Phase::Ready | Phase::Completed => {}
                Phase::Error => {
                    bail!(
                        "sandbox entered error phase while provisioning: MainProcessExited: Canonical main process \
                         exited"
                    )
                }
                other => bail!("sandbox became {other:?} while provisioning"),
            },
            Action::Stop => self.stop(sandbox).await?,
            Action::Start => self.start(sandbox).await?,
        }
        Ok(json!(sandbox.record()))
    }
}
