//! Which requests are sent again, when, and what the error says in the end.

use std::time::Duration;

use insta::assert_snapshot;
use sandbox_harness::Result;
use sandbox_harness_core::clients::kubernetes::{Cluster, Select};
use sandbox_harness_core::model::object::{Kind, Object};
use sandbox_harness_core::policy::lane::{LaneOwnership, RUN_LABEL};
use sandbox_harness_core::util::deadline::Deadline;
use serde_json::json;

use super::front::Reply::{self, *};
use super::user::User;

/// The front gives these replies in turn, and then passes.
fn script(user: &User, replies: &[Reply]) {
    let mut replies = Vec::from(replies).into_iter();
    user.front.rule(move |_| replies.next().unwrap_or(Pass));
}

fn pod() -> Object {
    Object { kind: Kind::POD, name: "p".into(), namespace: Some("n".into()), uid: "1".into(), ..Object::default() }
}

fn page(name: &str, more: &str) -> Reply {
    Text(200, json!({ "metadata": { "continue": more }, "items": [{ "metadata": { "name": name } }] }).to_string())
}

#[test]
#[ignore = "needs openssl: run `scripts/mise run test`"]
fn a_request_is_repeated_only_if_that_is_safe() {
    type Call = fn(&Cluster) -> Result<()>;
    let list: Call = |cluster| cluster.list(Kind::POD, &Select::everywhere()).map(drop);
    let create: Call = |cluster| cluster.create(Kind::POD, json!({ "metadata": { "name": "p" } })).map(drop);
    let generate: Call = |cluster| cluster.create(Kind::POD, json!({ "metadata": { "generateName": "p" } })).map(drop);
    let patch: Call = |cluster| cluster.patch(Kind::POD, Some("n"), "p", json!({})).map(drop);
    let delete: Call = |cluster| {
        let ours = Object { labels: [(RUN_LABEL.into(), "aaaaaa".into())].into(), ..pod() };
        cluster.delete(&LaneOwnership::private(&"aaaaaa".parse().unwrap(), "n").for_object(&ours).unwrap())
    };
    let user = User::new(None);
    let cluster = user.cluster("60s").unwrap();
    for (call, replies, succeeds, sent) in [
        (list, vec![Status(500), Text(502, "<html>".into()), Status(504), LoseAnswer], true, "GET GET GET GET GET"),
        (list, vec![Status(403)], false, "GET"),
        (list, vec![Status(404)], false, "GET"),
        (patch, vec![LoseAnswer, Status(503)], true, "PATCH PATCH PATCH"),
        (patch, vec![Status(409)], false, "PATCH"),
        (delete, vec![LoseAnswer, Status(404)], true, "DELETE DELETE"),
        (generate, vec![Status(429), Status(401)], true, "POST POST POST"),
        (generate, vec![LoseAnswer], false, "POST"),
        (generate, vec![Status(504)], false, "POST"),
        (create, vec![LoseRequest], true, "POST GET POST"),
        (create, vec![LoseAnswer, page("p", "")], false, "POST GET"),
    ] {
        script(&user, &replies);
        let result = call(&cluster);
        let methods: Vec<_> = user.front.take().into_iter().map(|seen| seen.method).collect();
        assert_eq!((result.is_ok(), methods.join(" ").as_str()), (succeeds, sent), "{result:?}");
    }
}

#[test]
#[ignore = "needs openssl: run `scripts/mise run test`"]
fn retry_after_is_honoured() {
    let user = User::new(None);
    script(&user, &[Later(429), Later(503)]);
    user.cluster("60s").unwrap().get("/version").unwrap();
    let seen = user.front.take();
    assert_eq!(seen.len(), 3);
    assert!(seen.windows(2).all(|pair| pair[1].at - pair[0].at >= Duration::from_secs(1)));
}

#[test]
#[ignore = "needs openssl: run `scripts/mise run test`"]
fn a_list_whose_snapshot_expires_starts_again() {
    let user = User::new(None);
    script(&user, &[page("stale", "more"), Status(410), page("a", "more"), Status(429), page("b", "")]);
    let pods = user.cluster("60s").unwrap().list(Kind::POD, &Select::everywhere()).unwrap();
    assert_eq!(Vec::from_iter(pods.iter().map(|pod| pod.name.as_str())), ["a", "b"]);
}

#[test]
#[ignore = "needs openssl: run `scripts/mise run test`"]
fn an_outage_that_outlasts_the_deadline_is_never_taken_for_gone_or_there() {
    let outcomes =
        sandbox_harness_core::util::threads::parallel([Later(429), Text(502, "Bad\nGateway".into()), Hang], |reply| {
            let user = User::new(None);
            user.front.rule(move |_| reply.clone());
            let waited = user.cluster("60s").unwrap().await_gone(vec![pod()], Deadline::after(Duration::from_secs(3)));
            user.tidy(&waited.unwrap_err())
        });
    assert_snapshot!(outcomes.join("\n"), @r"
    could not list pods in namespace n: status 429 (tried for 3s)
    could not list pods in namespace n: Bad Gateway (tried for 3s)
    could not list pods in namespace n: the API server did not answer within 3s
    ");
}
