//! Permits for what tests make: sandboxes, providers, profiles and workspaces.
//!
//! A ledger or a Lease only says where to look. The permit comes from the thing itself: a generated
//! name that checks out, the claim's label, or the id that this user's own process saw made.

use super::lane::OwnGateway;
use super::{Permit, Refusal};
use crate::model::claim::{Claim, Proof, State};
use crate::model::item::Item;
use crate::model::names::RunId;
use crate::model::object::Object;

/// Where a claim was read, which decides how far it is believed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Provenance {
    /// A ledger of the run that is asking: its test, its watchdog or its final audit.
    Run,
    /// The ledger of an earlier run. Only this user can write there, but names have had time to be reused.
    Ledger,
    /// A Lease, which anybody in its namespace can write, or no record at all.
    Cluster {
        namespace: String,
        /// Whether the user has named the run, as with `sweep --run`.
        is_named: bool,
    },
    /// The gateway is a lane's own and is about to go, with all that it has a record of.
    Gateway(Permit<OwnGateway>),
}

/// One run's claim to one thing.
#[derive(Clone, Debug)]
pub struct Ownership {
    run: RunId,
    source: Provenance,
    claim: Claim,
}

impl Ownership {
    pub fn new(run: &RunId, source: &Provenance, claim: &Claim) -> Self {
        Self { run: run.clone(), source: source.clone(), claim: claim.clone() }
    }

    /// Leave to delete `item` through the gateway.
    pub fn for_item(&self, item: Item) -> Result<Permit<Item>, Refusal> {
        self.check(&item).map(|()| Permit(item))
    }

    /// Leave to delete a Sandbox resource. A `record` that has a permit
    /// vouches for the resource with its id, wherever the gateway has put that.
    pub fn for_resource(&self, resource: &Object, record: Option<&Permit<Item>>) -> Result<Permit<Object>, Refusal> {
        match &self.source {
            _ if record.is_some_and(|record| resource.sandbox_id() == Some(&record.id)) => {}
            Provenance::Gateway(_) => return Err(Refusal::Unmarked),
            Provenance::Cluster { namespace, .. } if resource.namespace.as_ref() != Some(namespace) => {
                return Err(Refusal::OutOfReach);
            }
            _ => self.check(&Item::from(resource))?,
        }
        Ok(Permit(resource.clone()))
    }

    /// Whether anything could get a permit: a claim that is only to a name may have lost its force.
    pub(crate) fn identifies_anything(&self) -> bool {
        let Claim { id, proof, name, .. } = &self.claim;
        id.is_some() || *proof == Proof::Labelled || self.generated(name) || self.takes_the_tests_word()
    }

    fn check(&self, item: &Item) -> Result<(), Refusal> {
        let claim = &self.claim;
        if claim.id.as_ref().is_some_and(|id| *id != item.id) {
            return Err(Refusal::Successor);
        }
        let is_private = matches!(self.source, Provenance::Run | Provenance::Ledger);
        let marked_by = item.mark.as_deref().and_then(RunId::of_token);
        let is_ours = matches!(self.source, Provenance::Gateway(_))
            || self.generated(&item.name)
            || is_private && claim.id.is_some()
            || item.mark.as_ref() == Some(&claim.token) && (is_private || marked_by.as_ref() == Some(&self.run))
            || self.takes_the_tests_word() && marked_by.is_none_or(|run| run == self.run);
        let is_named = (&item.name, &item.workspace) == (&claim.name, &claim.workspace);
        if is_ours && is_named { Ok(()) } else { Err(Refusal::Unmarked) }
    }

    /// People write names of the generated shape too, so one that fails its check needs the user's word.
    fn generated(&self, name: &str) -> bool {
        let is_named = matches!(self.source, Provenance::Cluster { is_named: true, .. });
        (if is_named { RunId::suggested_by(name) } else { RunId::of(name) }).as_ref() == Some(&self.run)
    }

    /// A test may claim a name that is free, for something that it then makes by other means. The
    /// first to take that name is the test's, but only until the first try at removing it.
    fn takes_the_tests_word(&self) -> bool {
        self.source == Provenance::Run && self.claim.proof == Proof::Vouched && self.claim.state == State::Open
    }
}

impl Permit<Object> {
    /// Leave to delete the record of a Sandbox resource that has a permit. An adopted sandbox has its
    /// label only on the resource.
    pub(crate) fn for_its_record(&self) -> Permit<Item> {
        Permit(Item::from(&self.0))
    }
}

/// Leave to evict `pod`, if it belongs to the Sandbox `resource`, which the run may delete.
pub fn for_eviction(resource: &Permit<Object>, pod: Object) -> Option<Permit<Object>> {
    pod.owner_references.iter().any(|owner| owner.uid == resource.uid).then_some(Permit(pod))
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;
    use crate::model::item::Noun;

    fn run() -> RunId {
        "aaaaaa".parse().unwrap()
    }

    fn lease() -> Provenance {
        Provenance::Cluster { namespace: "here".into(), is_named: false }
    }

    fn item(name: &str, mark: Option<&str>) -> Item {
        Item { id: "1".into(), mark: mark.map(String::from), ..Item::named(Noun::Sandbox, "default", name) }
    }

    fn resource(item: &Item, namespace: &str) -> Object {
        Object { namespace: Some(namespace.into()), ..Object::from(item) }
    }

    /// A claim that says whatever suits a forger, who can read the thing's name, id and label.
    fn forged(item: &Item, rng: &mut Rng) -> Claim {
        let proof = rng.choice([Proof::Generated, Proof::Labelled, Proof::Vouched]).unwrap();
        Claim {
            token: rng.choice([item.mark.clone().unwrap_or_default(), "aaaaaa000000".into()]).unwrap(),
            id: rng.choice([None, Some("0".into()), Some(item.id.clone())]).unwrap(),
            state: rng.choice([State::Open, State::Kept, State::Stuck { why: String::new() }]).unwrap(),
            creating: rng.bool(),
            ..Claim::new(&item.name, &item.workspace, proof)
        }
    }

    #[test]
    fn whatever_a_record_says_an_unmarked_thing_gets_no_permit() {
        let others = "bbbbbb".parse::<RunId>().unwrap().new_name();
        for seed in 0..5000 {
            let mut rng = Rng::with_seed(seed);
            let name = rng.choice(["prod-db", "e2e-aaaaaa-symlinks", "e2e-aaaaaa", &others]).unwrap();
            let item = item(name, rng.choice([None, Some("bbbbbb000000")]).unwrap());
            let mut claim = forged(&item, &mut rng);
            let source = if rng.bool() { lease() } else { Provenance::Ledger };
            if source == Provenance::Ledger {
                // A ledger can be stale, but it holds only ids and tokens of this user's own.
                claim.id.take_if(|id| *id == item.id);
                claim.token = "aaaaaa000000".into();
            }
            let ownership = Ownership::new(&run(), &source, &claim);
            assert!(ownership.for_item(item.clone()).is_err(), "seed {seed}: {ownership:?}");
            assert!(ownership.for_resource(&resource(&item, "here"), None).is_err(), "seed {seed}: {ownership:?}");
        }
    }

    #[test]
    fn a_successor_gets_no_permit_whatever_it_is_marked_with() {
        let item = item(&run().new_name(), Some("aaaaaa000000"));
        for seed in 0..500 {
            let mut rng = Rng::with_seed(seed);
            let claim = Claim { id: Some("0".into()), ..forged(&item, &mut rng) };
            let source = rng
                .choice([Provenance::Run, Provenance::Ledger, lease(), Provenance::Gateway(Permit(OwnGateway))])
                .unwrap();
            let permit = Ownership::new(&run(), &source, &claim).for_item(item.clone());
            assert_eq!(permit.err(), Some(Refusal::Successor), "seed {seed}");
        }
    }

    #[test]
    fn each_mark_earns_a_permit_from_the_records_that_can_know_it() {
        let (generated, named) = (run().new_name(), Provenance::Cluster { namespace: "here".into(), is_named: true });
        // With the claim from the run itself, an earlier ledger, a Lease, and `sweep --run`.
        for (name, mark, proof, id, expected) in [
            (&*generated, None, Proof::Generated, None, [true; 4]),
            ("db", Some("aaaaaa000000"), Proof::Labelled, None, [true; 4]),
            ("db", Some("aaaaaa000000"), Proof::Vouched, Some("1"), [true; 4]),
            ("db", None, Proof::Vouched, Some("1"), [true, true, false, false]),
            ("db", None, Proof::Vouched, None, [true, false, false, false]),
            ("db", Some("bbbbbb000000"), Proof::Vouched, None, [false; 4]),
            ("db", None, Proof::Labelled, None, [false; 4]),
            ("e2e-aaaaaa-00000000", None, Proof::Generated, None, [false, false, false, true]),
        ] {
            let claim = Claim::new(name, "default", proof);
            let claim = Claim { token: "aaaaaa000000".into(), id: id.map(String::from), ..claim };
            let permitted = [Provenance::Run, Provenance::Ledger, lease(), named.clone()]
                .map(|source| Ownership::new(&run(), &source, &claim).for_item(item(name, mark)).is_ok());
            assert_eq!(permitted, expected, "{claim:?} with mark {mark:?}");
        }
    }

    #[test]
    fn a_lease_reaches_another_namespace_only_through_the_callers_gateway() {
        let item = item(&run().new_name(), None);
        let ownership = Ownership::new(&run(), &lease(), &Claim::new(&item.name, "default", Proof::Generated));
        let (elsewhere, record) = (resource(&item, "there"), ownership.for_item(item).unwrap());
        assert_eq!(ownership.for_resource(&elsewhere, None).err(), Some(Refusal::OutOfReach));
        assert!(ownership.for_resource(&elsewhere, Some(&record)).is_ok());
    }
}
