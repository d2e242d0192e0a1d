//! Reading and changing what exists in a world: records, Kubernetes objects and ledgers.

use sandbox_harness_core::clients::kubernetes::Select;
use sandbox_harness_core::model::object::{Kind, Object};
use sandbox_harness_core::store::ledger::LedgerFolder;
use serde_json::{Value, json};

use super::world::backends;
use super::{NOTHING, World, eventually_equals};

impl World {
    /// Creates a sandbox behind the harness's back, and returns its resource.
    pub fn by_hand(&self, name: &str) -> Object {
        self.openshell(["sandbox", "create", "--detach", "--name", name]).run().passes();
        self.resource(name)
    }

    pub fn list(&self, kind: Kind) -> Vec<Object> {
        self.cluster.list(kind, &Select::within(&self.namespace)).unwrap()
    }

    pub fn resources(&self) -> Vec<Object> {
        self.list(self.cluster.sandbox_kind().unwrap())
    }

    #[track_caller]
    pub fn resource(&self, name: &str) -> Object {
        self.resources()
            .into_iter()
            .find(|found| found.sandbox_name() == name)
            .unwrap_or_else(|| panic!("{name} is gone"))
    }

    pub fn patch(&self, object: &Object, metadata: Value) {
        self.cluster
            .patch(object.kind, object.namespace.as_deref(), &object.name, json!({ "metadata": metadata }))
            .unwrap();
    }

    /// The names of the gateway's records, sorted.
    pub fn records(&self) -> Vec<String> {
        let mut names: Vec<_> =
            self.openshell(["sandbox", "list", "--names"]).run().passes().stdout.lines().map(String::from).collect();
        names.sort();
        names
    }

    /// The workspaces other than `default`, and the providers in that one.
    pub fn extras(&self) -> Vec<String> {
        let workspaces = self.openshell(["workspace", "list", "--limit", "1000", "-o", "json"]).run().passes().json();
        let providers = self.openshell(["provider", "list", "--limit", "1000", "-o", "json"]).run().passes().json();
        let all = [workspaces, providers].into_iter().flat_map(|list| list.as_array().unwrap().clone());
        all.map(|found| found["name"].as_str().unwrap().to_owned()).filter(|name| name != "default").collect()
    }

    /// Every object of a kind that a Sandbox may own, except the simulator's fence and those in `installed`.
    pub(super) fn dependents(&self) -> Vec<String> {
        let all = Kind::DEPENDENTS.into_iter().flat_map(|kind| self.list(kind));
        let all = all.filter(|found| found.name != "openshell-sandbox-workloads");
        all.map(|found| found.to_string()).filter(|found| !self.installed.contains(found)).collect()
    }

    /// Every record, resource and dependent.
    pub fn remains(&self) -> Vec<String> {
        [self.records(), self.resources().iter().map(Object::to_string).collect(), self.dependents()].concat()
    }

    pub fn ledgers(&self) -> LedgerFolder {
        backends(&self.variables).ledgers
    }

    /// Waits until no test process or watchdog of this world is alive.
    pub fn await_watchdogs(&self) {
        let folder = self.ledgers();
        super::until("the watchdogs", || folder.read_all(None).unwrap().iter().all(|book| !book.locked).then_some(()));
    }

    pub fn open_claims(&self) -> Vec<String> {
        let claims = self.ledgers().read_all(None).unwrap().into_iter().flat_map(|book| book.claims);
        claims.filter(|claim| claim.is_open()).map(|claim| claim.name).collect()
    }

    /// Once the watchdogs are done, no sandbox is left, and its dependents follow.
    #[track_caller]
    pub fn assert_ends_empty(&self) {
        self.await_watchdogs();
        assert_eq!(self.records(), NOTHING);
        eventually_equals(|| self.remains(), NOTHING);
    }
}
