//! What a lane starts answers only to the user who started it.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::process::CommandExt;
use std::process::Command;

use serde_json::Value;

use super::standing::{down_at_the_end, second_shell};
use super::{PRINT_VALUES, WAIT};
use crate::support::{ChartLane, PATIENCE, World, processes_with};

const PRINT_GATEWAY: &str = r#"cd "$XDG_CONFIG_HOME/openshell/gateways/$OPENSHELL_GATEWAY" && cat metadata.json >&2"#;
/// What an HTTP/2 client sends first. A server answers with its settings.
const PREFACE: &str = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const NOBODY: u32 = 65534;

/// Checks that `port` answers `request` from this user. Only root can also check that another gets nothing.
#[track_caller]
fn assert_only_this_user_is_answered(port: &str, request: &str) {
    let script = r#"exec 3<>"/dev/tcp/127.0.0.1/$0" && echo connected && printf %s "$1" >&3 && read -rt 60 -n 1 <&3"#;
    let bash = || {
        let mut bash = Command::new("/bin/bash");
        bash.args(["-c", script, port, request]).env_clear().current_dir("/");
        bash
    };
    assert!(bash().output().unwrap().status.success());
    if rustix::process::geteuid().is_root() {
        let stranger = bash().uid(NOBODY).gid(NOBODY).output().unwrap();
        assert_eq!((&stranger.stdout[..], stranger.status.success()), (&b"connected\n"[..], false));
    }
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn the_gateway_has_mutual_tls_unless_the_values_ask_for_plaintext() {
    let lane = ChartLane::new(World::new());
    let run = || {
        lane.run("kubernetes", &format!("{PRINT_VALUES} && {PRINT_GATEWAY}"))
            .env("SANDBOX_E2E_CHART", lane.newest_chart())
    };
    let server = |values: Value| {
        [values["server"]["disableTls"].clone(), values["server"]["auth"]["allowUnauthenticatedUsers"].clone()]
    };
    let closed = run().run().passes().says(r#""auth_mode":"mtls""#).says("https://127.0.0.1:");
    assert_eq!(server(closed.json()), [false, false]);

    let plaintext = lane.write("values.yaml", "server: { disableTls: true }");
    let open =
        run().env("OPENSHELL_E2E_KUBE_EXTRA_VALUES", plaintext).run().passes().says(r#""auth_mode":"plaintext""#);
    assert_eq!(server(open.json()), [true, true]);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_gateway_that_takes_no_certificate_for_a_login_needs_none_only_if_its_handshake_demands_one() {
    let lane = ChartLane::new(World::new());
    let run = |gateway| {
        let run = lane.run("kubernetes", PRINT_VALUES).env("SANDBOX_E2E_CHART", lane.newest_chart());
        run.env("STAND_IN_NO_LOGIN", gateway).run()
    };
    run("anybody").exits(2).says("valid authentication credentials");
    assert_eq!(lane.calls().iter().filter(|call| call.starts_with("helm install openshell")).count(), 1);

    let closed = run("handshake").passes().says("so it is installed again");
    assert_eq!(closed.json()["server"]["auth"]["allowUnauthenticatedUsers"], true);
    assert_eq!(lane.inventory(), "");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn no_test_runs_unless_a_call_with_no_certificate_was_seen_to_be_refused() {
    let lane = ChartLane::new(World::new());
    let done = lane.run("kubernetes", "echo ran").env("STAND_IN_IS_OPEN", "1").run().exits(2);
    assert_eq!(done.says("it lets in a caller that has no certificate").stdout, "");
    assert_eq!(lane.inventory(), "");

    // This CLI fails by itself, which says nothing about the gateway.
    let cli = lane.program("cli", "#!/bin/sh\n[ -z \"$OPENSHELL_GATEWAY_INSECURE\" ] && exec openshell \"$@\"");
    let done = lane.run("kubernetes", "echo ran").env("OPENSHELL_BIN", cli).run().exits(2);
    assert_eq!(done.says("the call with no certificate got no answer").stdout, "");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn sandboxes_in_another_namespace_get_the_certificate_for_as_long_as_the_lane_lasts() {
    let (lane, boxes) = (ChartLane::new(World::new()), World::new());
    let values = lane.write("values.yaml", format!("server: {{ sandboxNamespace: {} }}", boxes.namespace));
    let run = || {
        let script = "kubectl get secret openshell-client-tls -o 'jsonpath={.metadata.namespace}'";
        lane.run("kubernetes", script).env("OPENSHELL_E2E_KUBE_EXTRA_VALUES", &values).run()
    };
    assert_eq!(run().passes().stdout, boxes.namespace);
    assert_eq!(boxes.kubectl(["get", "secrets", "--output=name"]), "");

    boxes.kubectl(["create", "secret", "generic", "openshell-client-tls"]);
    run().exits(2).says("has another gateway's Secret openshell-client-tls");
    assert_eq!(boxes.kubectl(["get", "secrets", "--output=name"]), "secret/openshell-client-tls\n");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn the_forward_serves_only_this_user_and_several_connections_at_once() {
    let lane = ChartLane::new(World::new());
    let ports = r#"{ grep -Eo '1:[0-9]+' "$XDG_CONFIG_HOME"/openshell/gateways/*/metadata.json | cut -c3-
        echo "$OPENSHELL_E2E_HEALTH_PORT"; } > "$SUBJECT_DIR/ports""#;
    let mut run = lane.run("kubernetes", &format!("{ports}; {WAIT}")).spawn();
    run.reaches("up");
    let ports = run.reaches("ports");
    let [gateway, health] = ports.lines().collect::<Vec<_>>()[..] else { panic!("{ports}") };
    [gateway, health].into_iter().for_each(|port| assert_only_this_user_is_answered(port, PREFACE));

    let sessions = [(); 4].map(|()| TcpStream::connect(format!("127.0.0.1:{gateway}")).unwrap());
    for mut session in sessions {
        session.set_read_timeout(Some(PATIENCE)).unwrap();
        session.write_all(PREFACE.as_bytes()).unwrap();
        session.read_exact(&mut [0]).unwrap();
    }
    run.signal(rustix::process::Signal::TERM);
    run.wait().exits(130);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn the_local_lanes_servers_answer_nobody_without_a_credential() {
    let world = World::new();
    let _down = down_at_the_end(&world);
    world.e2e(["up", "--faults"]).run().passes();
    let shell = |script: &str| second_shell(&world, script).run();
    let ask = |script: &str| shell(script).passes().stdout.trim().to_owned();
    ask("openshell sandbox create --detach --name mine -- sh -c 'echo private; sleep 600'");
    assert_eq!(ask("kubectl logs default--mine"), "private");

    // An SDK has no token, so the gateway admits this user without one. The port that leads to it admits nobody else.
    assert_eq!(ask("env -u SANDBOX_SIM_TOKEN openshell sandbox list --names"), "mine");
    shell("SANDBOX_SIM_TOKEN=wrong openshell sandbox list").exits(1).says("valid authentication credentials");
    assert_only_this_user_is_answered(&ask("echo ${OPENSHELL_GATEWAY_ENDPOINT##*:}"), PREFACE);

    let api = ask("kubectl config view -o 'jsonpath={..server}'");
    let etcd = processes_with(&format!("--data-dir=etcd-{} ", api.rsplit(':').next().unwrap())).concat();
    assert!(etcd.contains("--listen-client-urls=unix:") && !etcd.contains("http"), "{etcd}");

    let get = |server: &str, token: &str, path: &str| {
        shell(&format!(
            "kubectl --kubeconfig=/dev/null --insecure-skip-tls-verify -s {server} --token={token} get --raw {path}"
        ))
    };
    let kubelet = ask("kubectl get nodes -o 'jsonpath=https://127.0.0.1:{..kubeletEndpoint.Port}'");
    let log = format!("/containerLogs/{}/default--mine/agent", world.namespace);
    assert_eq!(get(&kubelet, "none", &log).exits(1).stdout, "");

    // Anybody who has logged in may read the API server's version, but not by way of the interposer.
    let interposer =
        ask(r#"kubectl --kubeconfig "$SANDBOX_E2E_CONTROL/kubeconfig" config view -o 'jsonpath={..server}'"#);
    let token = ask("kubectl create serviceaccount other >&2 && kubectl create token other");
    get(&api, &token, "/version").passes();
    get(&interposer, &token, "/version").exits(1).says("serves its lane's gateway alone");
    get(&interposer, "none", "/version").exits(1);

    let proxy = ask("openshell sandbox exec --name mine -- sh -c 'echo $HTTP_PROXY'");
    assert_only_this_user_is_answered(proxy.rsplit(':').next().unwrap(), "CONNECT denied.invalid:443 HTTP/1.1\r\n\r\n");
    world.e2e(["down"]).run().passes();
}
