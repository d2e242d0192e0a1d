//! A record only says where to look. Whatever one says, a thing without our mark stays.

use sandbox_harness_core::clients::kubernetes::Select;
use sandbox_harness_core::model::names::RunId;
use sandbox_harness_core::model::object::Kind;
use serde_json::{Value, json};

use super::{on_another_machine, paused};
use crate::support::{NOTHING, World};

fn claim(name: &str, proof: &str, id: Option<&str>) -> Value {
    json!({
        "token": format!("aaaaaa{name}"), "name": name, "workspace": "default", "test": "t", "attempt": "a",
        "proof": proof, "at": "2020-01-01T00:00:00Z", "creating": false, "id": id, "resource": null,
        "state": { "is": "open" },
    })
}

/// A Lease that says that `run` is over.
fn forge_lease(world: &World, name: &str, run: &str, entries: &[(&str, Value)]) {
    let mut annotations = json!({ "sandbox-harness/format": "1" });
    for (index, (kind, entry)) in entries.iter().enumerate() {
        annotations[format!("{kind}.sandbox-harness/{index}")] = entry.to_string().into();
    }
    let labels = json!({ "sandbox-harness/run": run });
    let metadata = json!({ "name": name, "namespace": world.namespace, "labels": labels, "annotations": annotations });
    world.cluster.create(Kind::LEASE, json!({ "metadata": metadata, "spec": { "leaseDurationSeconds": 30 } })).unwrap();
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_lease_deletes_only_what_bears_its_runs_mark_and_is_in_its_reach() {
    let (world, elsewhere) = (World::new(), World::new());
    let [marked, out_of_reach] = [(); 2].map(|()| "aaaaaa".parse::<RunId>().unwrap().new_name());
    let ids = ["generated", "labelled", "vouched", "e2e-aaaaaa-symlinks", &marked]
        .map(|name| world.by_hand(name).sandbox_id().unwrap().to_owned());
    let theirs = ["prod-db", &out_of_reach].map(|name| elsewhere.by_hand(name).uid);
    world.openshell(["workspace", "create", "--name", "team"]).run().passes();
    let team = world.openshell(["workspace", "list", "-o", "json"]).run().json()[1]["id"].take();

    let action = json!({ "do": "delete_workspace", "name": "team" });
    let undo = json!({ "token": "u", "test": "t", "attempt": "a", "action": action, "creating": false, "id": team, "state": { "is": "open" } });
    let entries = [
        ("claim", claim("generated", "generated", None)),
        ("claim", claim("labelled", "labelled", Some(&ids[1]))),
        ("claim", claim("vouched", "vouched", Some(&ids[2]))),
        ("claim", claim("prod-db", "generated", None)),
        ("undo", undo),
    ];
    forge_lease(&world, "sandbox-e2e-aaaaaa", "aaaaaa", &entries);

    let done = world.e2e(["sweep"]).run().passes().says("1 removed");
    done.says("its run is over, but nothing on it shows that it is that run's").says("but it is in another namespace");
    assert_eq!(world.records(), ["e2e-aaaaaa-symlinks", "generated", "labelled", "vouched"]);
    assert_eq!(world.extras(), ["team"]);
    assert_eq!(["prod-db", &out_of_reach].map(|name| elsewhere.resource(name).uid), theirs);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_second_lease_does_not_speak_for_a_live_run() {
    let world = World::new();
    let (run, name) = paused(on_another_machine(&world, world.attach("waits::with_a_sandbox")));
    forge_lease(&world, "first-in-the-list", &name[4..10], &[]);
    world.e2e(["sweep"]).run().passes().says("0 removed");
    assert_eq!(world.cluster.list(Kind::LEASE, &Select::within(&world.namespace)).unwrap().len(), 2);
    run.resume().passes();
}

/// The lines are as release `6cfb690` wrote them: an undo has no id.
#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn an_old_ledger_is_cleaned_up_after_as_far_as_the_objects_bear_it_out() {
    let world = World::new();
    let generated = "aaaaaa".parse::<RunId>().unwrap().new_name();
    let adopted = world.by_hand("adopted").sandbox_id().unwrap().to_owned();
    ["prod-db", "reused", "vouched"].into_iter().for_each(|name| drop(world.by_hand(name)));
    let undo = |name: &str| {
        world.openshell(["workspace", "create", "--name", name]).run().passes();
        let action = json!({ "do": "delete_workspace", "name": name });
        json!({ "entry": "undo", "token": name, "test": "t", "attempt": "a", "action": action, "creating": false, "state": { "is": "open" } })
    };
    let claims = [
        claim("adopted", "vouched", Some(&adopted)),
        claim("prod-db", "generated", None),
        claim("reused", "labelled", Some("an-earlier-id")),
        claim("vouched", "vouched", None),
    ];
    let claims = claims.map(|mut claim| {
        claim["entry"] = "claim".into();
        claim
    });
    let lines = [json!({ "entry": "opened", "format": 1, "run": "aaaaaa", "pid": 1 }), undo(&generated), undo("team")];
    let ledger: String = lines.iter().chain(&claims).map(|line| format!("{line}\n")).collect();
    std::fs::write(world.ledgers().open_dir().join("aaaaaa-old.jsonl"), ledger).unwrap();

    let next = || paused(world.subject("waits::with_nothing")).0.resume().passes();
    next().says("removed adopted").says("workspace team was spared").says("sandbox prod-db was spared");
    assert_eq!([world.records(), world.extras()].concat(), ["prod-db", "reused", "vouched", "team"]);
    assert_eq!((next().complaints().as_str(), world.open_claims()), ("", Vec::from(NOTHING.map(String::from))));
}
