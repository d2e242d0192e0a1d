//! Credentials that are renewed or withdrawn while a test, its watchdog or the runner needs them.

use std::thread;
use std::time::{Duration, SystemTime};

use rustix::process::Signal;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::json;

use super::front::{Front, Reply};
use super::pki::{AUTHORITY, CLIENT, P256, SERVER};
use super::user::User;
use crate::support::{NOTHING, World, until};

fn accept_only_certificate(user: &User, name: &str) {
    let wanted = [CertificateDer::from_pem_file(user.pki.path(&format!("{name}.crt"))).unwrap()];
    user.front.rule(move |seen| if seen.certificates == wanted { Reply::Pass } else { Reply::Status(401) });
}

/// Makes a call, lets `withdraw` end the credential, and makes another, during which `renew` runs.
#[track_caller]
fn assert_follows(user: &User, withdraw: impl FnOnce(), renew: impl FnOnce()) {
    let cluster = user.cluster("60s").unwrap();
    user.front.rule(|_| Reply::Pass);
    cluster.get("/version").unwrap();
    withdraw();
    user.front.take();
    thread::scope(|scope| {
        let call = scope.spawn(|| cluster.get("/version"));
        until("a request with the old credential", || user.front.take().pop());
        renew();
        call.join().unwrap().unwrap();
    });
}

#[test]
#[ignore = "needs kubectl: run `scripts/mise run test`"]
fn each_kind_of_credential_is_followed() {
    let user = User::new(None);
    let (pki, only_second) = (&user.pki, || user.front.accept_only("second"));
    let half_written = || {
        only_second();
        pki.write("kubeconfig", "{\"users\": [");
    };
    assert_follows(&user, half_written, || user.log_in(json!({ "token": "second" })));

    user.log_in(json!({ "tokenFile": pki.write("token", "first") }));
    assert_follows(&user, only_second, || drop(pki.write("token", "second")));

    user.log_in(json!({ "username": "me", "password": "first" }));
    assert_follows(&user, only_second, || user.log_in(user.plugin("another-kind", r#"issue '{"token": "second"}'"#)));

    pki.write("cached", "first");
    user.log_in(user.plugin("caching", r#"issue "{\"token\": \"$(cat cached)\"}""#));
    assert_follows(&user, only_second, || drop(pki.write("cached", "second")));

    pki.issue("renewed", P256, Some("ca"), CLIENT);
    let issue = |name: &str| {
        let (certificate, key) = (pki.read(&format!("{name}.crt")), pki.read(&format!("{name}.key")));
        pki.write("issued", json!({ "clientCertificateData": certificate, "clientKeyData": key }));
    };
    issue("client");
    user.log_in(user.plugin("certifying", r#"issue "$(cat issued)""#));
    assert_follows(&user, || accept_only_certificate(&user, "renewed"), || issue("renewed"));

    user.log_in(json!({ "client-certificate": "client.crt", "client-key": "client.key" }));
    let replace_files = || {
        pki.write("client.crt", pki.read("renewed.crt"));
        pki.write("client.key", pki.read("renewed.key"));
    };
    assert_follows(&user, || accept_only_certificate(&user, "renewed"), replace_files);
}

#[test]
#[ignore = "needs kubectl: run `scripts/mise run test`"]
fn a_new_authority_is_followed_but_a_new_server_is_not() {
    let user = User::new(None);
    let cluster = user.cluster("60s").unwrap();
    cluster.get("/version").unwrap();
    user.pki.issue("ca", P256, None, AUTHORITY);
    user.pki.issue("server", P256, Some("ca"), SERVER);
    user.front.present(&user.pki, "server");
    let mut replies = [Reply::LoseRequest].into_iter();
    user.front.rule(move |_| replies.next().unwrap_or(Reply::Pass));
    cluster.get("/version").unwrap();

    let other = Front::new(&user.pki, None);
    user.configure(&json!({ "server": other.url() }), &json!({ "token": "for-the-other-server" }));
    cluster.get("/version").unwrap();
    assert_eq!((user.front.take().pop().unwrap().token(), other.take().len()), ("first", 0));
}

#[test]
#[ignore = "needs kubectl: run `scripts/mise run test`"]
fn an_expired_oidc_token_is_renewed_and_stored_by_kubectl() {
    let user = User::new(None);
    let (expired, fresh) = ("e30.eyJleHAiOjF9.c2ln", "e30.eyJleHAiOjQxMDI0NDQ4MDB9.c2ln");
    let config = json!({
        "idp-issuer-url": user.front.url(), "idp-certificate-authority": user.pki.path("ca.crt"),
        "client-id": "e2e", "id-token": expired, "refresh-token": "once",
    });
    user.log_in(json!({ "auth-provider": { "name": "oidc", "config": config } }));
    let endpoint = json!({ "token_endpoint": user.front.url() + "/token" }).to_string();
    user.front.rule(move |seen| match seen.url.as_str() {
        "/.well-known/openid-configuration" => Reply::Text(200, endpoint.clone()),
        "/token" => {
            Reply::Text(200, json!({ "access_token": "a", "id_token": fresh, "refresh_token": "twice" }).to_string())
        }
        _ if seen.token() == fresh => Reply::Pass,
        _ => Reply::Status(401),
    });
    user.cluster("60s").unwrap().get("/version").unwrap();
    assert!(user.pki.read("kubeconfig").contains("refresh-token: twice"));
}

#[test]
#[ignore = "needs kubectl: run `scripts/mise run test`"]
fn a_plugin_runs_when_its_token_expires_and_not_for_each_request() {
    let user = User::new(None);
    let expiring = |name: &str, at: SystemTime| {
        let at = humantime::format_rfc3339_millis(at);
        user.log_in(
            user.plugin(name, &format!(r#"issue "{{\"token\": \"$RUN\", \"expirationTimestamp\": \"{at}\"}}""#)),
        );
        user.cluster("60s").unwrap()
    };
    for (name, at) in [("soon", SystemTime::now() + Duration::from_secs(50)), ("wrong-clock", SystemTime::UNIX_EPOCH)] {
        let cluster = expiring(name, at);
        sandbox_harness_core::util::threads::parallel(0..20, |_| cluster.get("/version").unwrap());
        assert_eq!(user.runs_of(name), 1, "{name}");
    }

    let cluster = expiring("short", SystemTime::now() + Duration::from_secs(1));
    until("the second token", || {
        cluster.get("/version").unwrap();
        user.front.take().pop().filter(|seen| seen.token() == "2")
    });

    user.log_in(user.plugin("refused", r#"issue "{\"token\": \"$RUN\"}""#));
    let cluster = user.cluster("60s").unwrap();
    user.front.accept_only("none");
    (0..10).for_each(|_| assert_eq!(cluster.get("/version").unwrap_err().http_status(), Some(401)));
    assert!((2..=5).contains(&user.runs_of("refused")), "it ran {} times", user.runs_of("refused"));
}

#[test]
#[ignore = "needs kubectl: run `scripts/mise run test`"]
fn a_plugin_that_hangs_is_killed() {
    let user = User::new(None);
    user.log_in(user.plugin("hangs", "sleep 600"));
    let error = user.cluster("2s").unwrap().get("/version").unwrap_err().to_string();
    assert!(error.contains("the kubeconfig's credential plugin did not answer within 2s"), "{error}");
    let plugin = user.pki.path("").display().to_string();
    crate::support::eventually_equals(|| crate::support::processes_with(&plugin), NOTHING);
}

fn rotate(user: &User) {
    user.front.accept_only("second");
    user.log_in(json!({ "token": "second" }));
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_test_cleans_up_with_the_new_token() {
    let world = World::new();
    let user = User::new(Some(&world));
    let mut test = world.subject("waits::with_a_sandbox").env("KUBECONFIG", user.kubeconfig()).spawn();
    test.reaches("ready");
    rotate(&user);
    test.resume().passes();
    assert_eq!(world.remains(), NOTHING);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn the_watchdog_cleans_up_with_the_new_token() {
    let mut world = World::new();
    let user = User::new(Some(&world));
    world.set("KUBECONFIG", user.kubeconfig());
    let mut test = world.subject("waits::with_a_sandbox").spawn();
    test.reaches("ready");
    rotate(&user);
    test.signal(Signal::KILL);
    world.assert_ends_empty();
    assert_eq!(world.open_claims(), NOTHING);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn the_runner_keeps_its_lease_and_audits_with_the_new_token() {
    let world = World::new();
    let user = User::new(Some(&world));
    let mut run = world.attach("waits::with_a_sandbox").env("KUBECONFIG", user.kubeconfig()).spawn();
    run.reaches("ready");
    rotate(&user);
    until("a renewal", || {
        user.front.take().into_iter().find(|seen| seen.method == "PATCH" && seen.token() == "second")
    });
    assert_eq!(run.resume().passes().complaints(), "");
    assert_eq!(world.remains(), NOTHING);
    assert_eq!(world.list(sandbox_harness_core::model::object::Kind::LEASE).len(), 0);
}
