use super::*;
use crate::model::claim::{Proof, State};

/// A name that points to run `aaaaaa`, but fails its check.
pub(crate) const OLD_NAME: &str = "e2e-aaaaaa-00000000";

pub(crate) fn resource(name: &str) -> Object {
    let labels = [(Object::ID_LABEL.into(), "1".into())].into();
    Object { name: name.into(), uid: "u".into(), labels, ..Object::default() }
}

/// The owner of sandbox `name`, given `facts` such as `a:lease=Dead a:claim=id b:ledger=alive`.
///
/// `a` stands for run `aaaaaa`. A claim knows the sandbox's `id`, has only its `name`, has `kept` it or kept it until it `expired`,
/// or knows the id of an `earlier` sandbox.
pub(crate) fn owner(name: &str, facts: &str) -> Owner {
    let runs = ["a", "b"].map(|letter| {
        let fact = |key: &str| facts.split(' ').find_map(|fact| fact.strip_prefix(&format!("{letter}:{key}=")));
        let claim = fact("claim").map(|kind| Claim {
            id: (kind != "name").then(|| if kind == "earlier" { "0" } else { "1" }.into()),
            state: if matches!(kind, "kept" | "expired") { State::Kept } else { State::Open },
            expires: (kind == "expired").then_some(SystemTime::UNIX_EPOCH),
            ..Claim::new(name, "default", Proof::Labelled)
        });
        (letter.repeat(6).parse::<RunId>().unwrap(), Vec::from_iter(claim), fact("ledger"), fact("lease"))
    });
    let mut owners = Owners::at(SystemTime::now());
    owners.own_run = facts.contains("a:own").then(|| runs[0].0.clone());
    owners.running.extend(facts.contains("a:running").then(|| runs[0].0.clone()));
    owners.leases_are_unreadable = facts.contains("forbidden");
    for (run, claims, ledger, lease) in &runs {
        if let Some(process) = ledger {
            owners.add_ledger(run, claims.clone(), *process == "alive");
        }
        if let Some(status) = lease {
            owners.add_lease(
                run,
                claims.clone(),
                if *status == "Dead" { OwnerStatus::Dead } else { OwnerStatus::Live },
            );
        }
    }
    owners.of(&resource(name))
}

#[test]
fn a_sandbox_gets_the_status_of_its_owner() {
    use OwnerStatus::*;
    for (name, facts, expected) in [
        ("db", "", Nobodys),
        ("db", "forbidden", Unknown),
        ("db", "a:lease=Live a:claim=id", Live),
        ("db", "a:lease=Dead a:claim=id", Dead),
        ("db", "a:lease=Dead a:claim=kept", Kept),
        ("db", "a:lease=Dead a:claim=expired", Dead),
        ("db", "a:lease=Dead a:claim=id a:running", Live),
        ("db", "a:lease=Dead a:claim=earlier", Nobodys),
        ("db", "a:ledger=alive a:claim=name", Live),
        ("db", "a:ledger=dead a:claim=id", Abandoned),
        ("db", "a:ledger=dead a:claim=id a:lease=Live", Live),
        ("db", "a:ledger=dead a:claim=id forbidden", Unknown),
        ("db", "a:lease=Live a:claim=id b:lease=Dead b:claim=id", Live),
        ("db", "a:lease=Dead a:claim=id b:ledger=alive b:claim=id", Live),
        (OLD_NAME, "", NoLease),
        (OLD_NAME, "a:lease=Dead", Dead),
        (OLD_NAME, "a:lease=Dead forbidden", Unknown),
        (OLD_NAME, "a:ledger=alive", Live),
        (OLD_NAME, "a:own a:lease=Live", Abandoned),
        (OLD_NAME, "a:lease=Dead b:lease=Live b:claim=id", Live),
    ] {
        assert_eq!(owner(name, facts).status, expected, "{name} with {facts}");
    }
}

#[test]
fn a_name_alone_proves_an_owner_only_with_its_check_or_a_run_behind_it() {
    for (name, facts, unproven) in [
        ("db", "", true),
        ("db", "forbidden", true),
        ("db", "a:ledger=dead a:claim=name", true),
        ("db", "a:lease=Dead a:claim=name", true),
        ("db", "a:lease=Live a:claim=name", false),
        ("db", "a:ledger=dead a:claim=id", false),
        ("e2e-upload-symlinks", "", true),
        (OLD_NAME, "a:lease=Live", false),
        (&RunId::random().new_name(), "", false),
    ] {
        assert_eq!(owner(name, facts).is_unproven(&resource(name)), unproven, "{name} with {facts}");
    }
}
