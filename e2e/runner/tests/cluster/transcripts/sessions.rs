//! Exec, the main process, policies, logs and forwards. The sandbox needs `curl` and `perl`.

use std::fs;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use super::{TICK, await_gone, cli, closed_port, fails_with, job, prints, refuses, shell};
use crate::support::{Running, World, until};

/// Waits until a job that is still running has printed `text`, and returns all that it has printed.
#[track_caller]
fn printed(job: &Running, stream: &str, text: &str) -> String {
    until(text, || fs::read_to_string(job.folder.join(stream)).ok().filter(|printed| printed.contains(text)))
}

fn delete(world: &World, name: &str) {
    cli(world, &format!("sandbox delete {name}")).passes();
    await_gone(world, name);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn exec() {
    let world = &World::new();
    let exec = "sandbox exec --name box --no-tty";
    cli(world, "sandbox create --detach --name box --env A=1 --env B=2").passes();
    prints(world, &format!("{exec} --env B=3 -- printenv A B"), "1\n3\n");
    cli(world, &format!("{exec} -- mkdir sub")).passes();
    prints(world, &format!("{exec} --workdir /sandbox/sub -- pwd"), "/sandbox/sub\n");
    cli(world, &format!("{exec} --workdir /sandbox/nope -- pwd")).exits(1).says("No such file or directory");
    cli(world, &format!("{exec} -- no-such-program")).exits(127).says("no-such-program: command not found");

    let bytes = Vec::from_iter((0..=255).cycle().take(300_000));
    fs::write(world.path("in"), &bytes).unwrap();
    shell(world, &format!("\"$OPENSHELL_BIN\" {exec} -- cat <in >out")).run().passes();
    assert!(fs::read(world.path("out")).unwrap() == bytes);
    let too_much = shell(world, &format!("head -c 4194305 /dev/zero | \"$OPENSHELL_BIN\" {exec} -- cat"));
    fails_with(too_much.run(), "stdin payload exceeds 4194304 byte limit");

    let waiting =
        job(world, &format!("{exec} -- sh -c")).args(["echo one; until [ -e go ]; do sleep 0.1; done; echo two"]);
    let waiting = waiting.spawn();
    assert_eq!(printed(&waiting, "stdout", "one\n"), "one\n");
    cli(world, &format!("{exec} -- touch go")).passes();
    assert_eq!(waiting.wait().passes().stdout, "one\ntwo\n");
    delete(world, "box");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn main_process() {
    let world = &World::new();
    let script = "echo out; echo err >&2; until [ -e /sandbox/go ]; do sleep 0.1; done; echo last; sleep 1; exit 7";
    job(world, "sandbox create --detach --name main -- sh -c").args([script]).run().passes();
    let connected = job(world, "sandbox connect main").spawn();
    assert_eq!(printed(&connected, "stdout", "out\n"), "out\n");
    printed(&connected, "stderr", "err\n");

    cli(world, "sandbox exec --name main -- touch /sandbox/go").passes();
    let ended = connected.wait().exits(1).says("× ssh exited with status exit status: 7");
    assert_eq!(ended.stdout, "out\nlast\n");
    until("its end", || (cli(world, "sandbox get main -o json").json()["phase"] == "Error").then_some(()));
    delete(world, "main");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn policy_and_logs() {
    let world = &World::new();
    let (_socket, denied) = closed_port();
    let policy = |port: u16| {
        let endpoint = format!("{{ host: host.openshell.internal, port: {port} }}");
        let rule = format!("name: web, endpoints: [{endpoint}], binaries: [{{ path: /usr/bin/curl }}]");
        let files = "include_workdir: true, read_only: [/usr, /lib, /proc, /etc], read_write: [/tmp, /dev/null]";
        let user = "process: { run_as_user: sandbox, run_as_group: sandbox }";
        format!("version: 1\nfilesystem_policy: {{ {files} }}\n{user}\nnetwork_policies:\n  web: {{ {rule} }}\n")
    };
    world.write("a.yaml", policy(denied - 1));
    world.write("b.yaml", policy(denied));
    world.write("bad.yaml", "version: 1\nnetwork: {}\n");
    cli(world, "sandbox create --name net --policy bad.yaml").exits(1).says("failed to parse sandbox policy YAML");
    cli(world, "sandbox create --detach --name net --policy a.yaml").passes();

    let (curl, target) = ("sandbox exec --name net -- curl -sS", format!("host.openshell.internal:{denied}"));
    cli(world, &format!("{curl} https://{target}")).exits(56).says("403");
    let denial = format!(r#"{{"detail":"GET {target}/path not permitted by policy","error":"policy_denied"}}"#);
    prints(world, &format!("{curl} http://{target}/path"), &denial);
    let logs = until("the denials", || {
        Some(cli(world, "logs net --source sandbox").stdout).filter(|logs| logs.matches(" DENIED ").count() == 2)
    });
    let why = format!("[policy:- engine:opa] [reason:endpoint {target} is not allowed by any policy]");
    for (activity, request) in [("NET:OPEN", target.clone()), ("HTTP:GET", format!("GET http://{target}/path"))] {
        let start = format!("] [sandbox] [OCSF ] [ocsf] {activity} [MED] DENIED ");
        let end = format!(") -> {request} {why}");
        assert!(logs.lines().any(|line| line.contains(&start) && line.ends_with(&end)), "{logs}");
    }

    let set = cli(world, "policy set net --policy b.yaml").passes().says(&format!("{TICK} Policy version "));
    let current = cli(world, "policy get net --full -o json").passes().json();
    let (version, hash) = (&current["version"], &current["hash"].as_str().unwrap()[..12]);
    set.says(&format!("version {version} submitted (hash: {hash})\n"));
    assert_eq!(current["policy"]["network_policies"]["web"]["endpoints"][0]["port"], denied);
    cli(world, "policy set net --policy b.yaml").passes().says(&format!("Policy unchanged (version {version}, hash: "));
    cli(world, "policy get net").passes().says(&format!("Version:      {version}\nHash:         {hash}"));
    refuses(world, "logs nope", "sandbox not found");
    delete(world, "net");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn forward() {
    let world = &World::new();
    // A simulated sandbox shares this machine's ports.
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let server = format!(
        "use IO::Socket::INET; $| = 1;
         $server = IO::Socket::INET->new(LocalAddr => '127.0.0.1:{port}', Listen => 1) or die; print \"up\\n\";
         while ($client = $server->accept) {{ print $client uc(scalar <$client>); close $client }}"
    );
    job(world, "sandbox create --detach --name web -- perl -e").args([server]).run().passes();
    printed(&job(world, "sandbox connect web").spawn(), "stdout", "up\n");

    let forward = job(world, &format!("forward service web --target-port {port} --local 127.0.0.1:0")).spawn();
    let ending = format!(" -> 127.0.0.1:{port} in sandbox web via gRPC\n");
    let announced = printed(&forward, "stderr", &ending);
    let address = announced.strip_prefix(&format!("{TICK} Forwarding ")).unwrap().strip_suffix(&ending).unwrap();
    let (mut socket, mut answer) = (TcpStream::connect(address).unwrap(), [0; 6]);
    socket.set_read_timeout(Some(crate::support::PATIENCE)).unwrap();
    socket.write_all(b"hello\n").unwrap();
    socket.read_exact(&mut answer).unwrap();
    assert_eq!(&answer, b"HELLO\n");

    delete(world, "web");
    forward.wait().exits(1).says("sandbox 'web' ");
}
