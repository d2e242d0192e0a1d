//! The local lane's start, against its own etcd and API server started alone with the same flags.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use sandbox_harness_core::clients::environment::Environment;
use sandbox_harness_core::clients::kubernetes::Cluster;
use sandbox_harness_core::clients::settings::Settings;
use sandbox_harness_core::util::deadline::Deadline;

use crate::SANDBOX_E2E;
use crate::measure::{ratio, rotate};

/// Says that the lane is up, then copies its credentials and the command lines of its servers.
const PROBE: &str = r#"echo up; from=$(dirname "$KUBECONFIG"); cp "$from"/*.* "$1"; sed "s|$from|$1|" "$KUBECONFIG" > "$1/kubeconfig"
    ps -axww -o ppid=,args= | awk -v lane="$(pgrep -P $PPID -f ' supervis[e] ')" '$1 == lane && $2 ~ /^(etcd|kube-apiserver)$/ { $1 = ""; print }' > "$1/servers""#;

pub fn row() -> Result<()> {
    let copy = tempfile::tempdir()?;
    let [lane, servers] = rotate(7, [&mut || lane(copy.path()), &mut || servers(copy.path())])?;
    ratio("`local` lane start", lane, "etcd and API server alone", servers, 1.3);
    Ok(())
}

fn lane(copy: &Path) -> Result<Duration> {
    let mut run = Command::new(SANDBOX_E2E);
    run.args(["run", "--", "sh", "-c", PROBE, "probe"]).arg(copy).env("SANDBOX_E2E_ARTIFACTS", copy.join("runs"));
    let began = Instant::now();
    let mut run = run.stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    BufReader::new(run.stdout.take().context("no pipe")?)
        .lines()
        .next()
        .context("the lane did not start; try `sandbox-e2e doctor`")??;
    let taken = began.elapsed();
    ensure!(run.wait()?.success());
    Ok(taken)
}

fn servers(copy: &Path) -> Result<Duration> {
    let mut environment = Environment::default();
    environment.set("KUBECONFIG", copy.join("kubeconfig"));
    environment.set("OPENSHELL_E2E_KUBE_CONTEXT_ACTIVE", "sandbox-e2e-local");
    let cluster = Cluster::new(&Settings::read(environment)?)?.context("no cluster")?;
    let data = tempfile::tempdir()?;
    // An etcd that was killed has left its sockets.
    for entry in fs::read_dir(copy)?.flatten().filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_socket())) {
        fs::remove_file(entry.path())?;
    }

    let (began, deadline) = (Instant::now(), Deadline::after(Duration::from_secs(60)));
    let mut running = scopeguard::guard(Vec::<Child>::new(), |servers| {
        servers.into_iter().for_each(|mut server| drop(server.kill().and(server.wait())))
    });
    for line in fs::read_to_string(copy.join("servers"))?.lines() {
        let words: Vec<_> = line.split_whitespace().collect();
        let fresh = format!("--data-dir={}", data.path().display());
        let arguments = words[1..].iter().map(|word| if word.starts_with("--data-dir=") { &fresh } else { *word });
        running.push(Command::new(words[0]).args(arguments).current_dir(copy).stderr(Stdio::null()).spawn()?);
    }
    while !cluster.is_ready() {
        ensure!(!deadline.passed(), "the API server did not start");
        std::thread::sleep(Duration::from_millis(20));
    }
    Ok(began.elapsed())
}
