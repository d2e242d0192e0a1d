//! The rows that run inside a lane.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use sandbox_harness::{Fixture, SandboxGuard};
use sandbox_harness_core::clients::cli::Cli;
use sandbox_harness_core::clients::environment::Environment;
use sandbox_harness_core::clients::kubernetes::{Cluster, Select};
use sandbox_harness_core::clients::settings::Settings;
use sandbox_harness_core::model::names::RunId;
use sandbox_harness_core::model::object::{Kind, Object};
use sandbox_harness_core::policy::lane::LaneOwnership;
use sandbox_harness_core::store::run_folder::recording_cli::RecordingCli;
use sandbox_harness_core::util::deadline::Deadline;
use sandbox_harness_core::util::threads::parallel;
use serde_json::json;

use crate::measure::{ratio, ratio_for_a_real_gateway, rotate, row, time};
use crate::roles::block_on;
use crate::{SANDBOX_E2E, myself, succeed};

const ROUNDS: usize = 21;
const PATIENCE: Duration = Duration::from_secs(120);

/// Lets a sandbox finish starting, or a watch begin, before the clock starts.
const QUIET: Duration = Duration::from_millis(300);

struct Lane {
    settings: Settings,
    cluster: Cluster,
}

impl Lane {
    fn new() -> Result<Self> {
        let settings = Settings::read(Environment::default())?;
        Ok(Self { cluster: Cluster::new(&settings)?.context("no cluster")?, settings })
    }

    fn resource(&self, name: &str) -> Result<Object> {
        let select = Select::everywhere().labelled(&format!("openshell.ai/sandbox-name={name}"));
        self.cluster.sandboxes(&select)?.pop().context("the sandbox has no resource")
    }

    fn bare_delete(&self, sandbox: &SandboxGuard) -> Result<()> {
        succeed(Command::new(self.settings.cli()?).args(["sandbox", "delete", sandbox.name()]).stdout(Stdio::null()))
    }

    /// Times `remove` on a fresh sandbox.
    fn removing(&self, remove: impl FnOnce(&SandboxGuard, &Object) -> Result<()>) -> Result<Duration> {
        let fixture = block_on(Fixture::start())?;
        let sandbox = block_on(fixture.sandbox().create())?;
        let resource = self.resource(sandbox.name())?;
        std::thread::sleep(QUIET);
        let taken = time(|| remove(&sandbox, &resource))?;
        block_on(fixture.finish()).map(|()| taken)
    }
}

fn kubectl(namespace: &str, arguments: &[&str]) -> Result<()> {
    succeed(
        Command::new("kubectl")
            .args(["--namespace", namespace])
            .args(arguments)
            .stdout(Stdio::null())
            .stderr(Stdio::null()),
    )
}

pub fn removal() -> Result<()> {
    let lane = Lane::new()?;
    let delete_and_wait = |sandbox: &SandboxGuard, resource: &Object| {
        lane.bare_delete(sandbox)?;
        kubectl(resource.namespace.as_deref().unwrap_or_default(), &["wait", "--for=delete", "sandbox", &resource.name])
    };
    let [ours, bare, waited] = rotate(
        ROUNDS,
        [
            &mut || lane.removing(|sandbox, _| block_on(sandbox.delete())),
            &mut || lane.removing(|sandbox, _| lane.bare_delete(sandbox)),
            &mut || lane.removing(delete_and_wait),
        ],
    )?;
    ratio_for_a_real_gateway("Confirmed removal", ours, "bare delete", bare, 2.0);
    ratio("Confirmed removal", ours, "delete and `kubectl wait`", waited, 1.0);
    Ok(())
}

pub fn finish() -> Result<()> {
    let with = |count: usize| {
        let fixture = block_on(Fixture::start())?;
        let _sandboxes = block_on(futures_util::future::try_join_all((0..count).map(|_| fixture.sandbox().create())))?;
        std::thread::sleep(QUIET);
        time(|| block_on(fixture.finish()))
    };
    let [ten, one] = rotate(5, [&mut || with(10), &mut || with(1)])?;
    ratio("`finish()` with 10 sandboxes", ten, "with 1", one, 1.5);
    Ok(())
}

/// The object disappears some time after its delete is sent, so this is an upper bound.
pub fn waiter() -> Result<()> {
    let Lane { settings, cluster } = Lane::new()?;
    let doomed = || {
        let ownership = LaneOwnership::private(&RunId::random(), &settings.namespace);
        let metadata =
            json!({ "generateName": "bench-", "namespace": settings.namespace, "labels": ownership.labels() });
        let lease = Object::of(Kind::LEASE, &cluster.create(Kind::LEASE, json!({ "metadata": metadata }))?);
        anyhow::Ok(ownership.for_object(&lease)?)
    };
    let mut awaited = || {
        let object = doomed()?;
        std::thread::scope(|scope| {
            let sent = scope.spawn(|| {
                std::thread::sleep(QUIET);
                let sent = Instant::now();
                cluster.delete(&object).map(|()| sent)
            });
            ensure!(cluster.await_gone(vec![Object::clone(&object)], Deadline::after(PATIENCE))?.is_empty());
            let returned = Instant::now();
            Ok(returned - sent.join().ok().context("the delete panicked")??)
        })
    };
    let mut alone = || {
        let object = doomed()?;
        std::thread::sleep(QUIET);
        time(|| Ok(cluster.delete(&object)?))
    };
    let [ours, request] = rotate(ROUNDS, [&mut awaited, &mut alone])?;
    let millis = ours.median() * 1000.0;
    row(
        "Delete sent to waiter's return",
        ours,
        format_args!("the delete alone: {request}"),
        format_args!("{millis:.1} ms"),
        "< 10 ms",
        millis < 10.0,
    );
    Ok(())
}

/// Both sides are whole processes, as under nextest.
pub fn fixture() -> Result<()> {
    let namespace = Lane::new()?.settings.namespace;
    let [ours, theirs] = rotate(
        ROUNDS,
        [&mut || time(|| succeed(&mut myself(["--role", "empty-test"])?)), &mut || {
            time(|| kubectl(&namespace, &["get", "sandbox"]))
        }],
    )?;
    ratio("Fixture start and audit", ours, "`kubectl get sandbox`", theirs, 1.0);
    Ok(())
}

pub fn sigkill() -> Result<()> {
    let lane = Lane::new()?;
    let cli = RecordingCli::outside_any_test(Cli::new(&lane.settings)?);
    let mut killed = || {
        let mut victim = myself(["--role", "victim"])?.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let name =
            BufReader::new(victim.stdout.take().context("no pipe")?).lines().next().context("the victim failed")??;
        let resource = lane.resource(&name)?;
        std::thread::sleep(QUIET);
        let taken = time(|| {
            victim.kill()?;
            ensure!(lane.cluster.await_gone(vec![resource], Deadline::after(PATIENCE))?.is_empty());
            Deadline::after(PATIENCE).retry("the record to go", || Ok(cli.get(&name)?.is_none().then_some(())))
        });
        victim.wait()?;
        taken
    };
    let [ours, guard] = rotate(ROUNDS, [&mut killed, &mut || lane.removing(|sandbox, _| block_on(sandbox.delete()))])?;
    let limit = 2.0 * guard.median() + 0.1;
    let result = format!("{:.2}x", ours.median() / guard.median());
    row(
        "SIGKILL until the sandbox is gone",
        ours,
        format_args!("a guard's removal: {guard}"),
        result,
        "≤ 2x + 100 ms",
        ours.median() <= limit,
    );
    Ok(())
}

/// One folder of ledgers has seen 9 tests and the other 999. Further tests alternate between them.
pub fn ledger() -> Result<()> {
    let folders = [tempfile::tempdir()?, tempfile::tempdir()?];
    let test = |side: usize| {
        let mut test = myself(["--role", "named-test", &format!("bench-{}", RunId::random())])?;
        time(|| succeed(test.env("SANDBOX_E2E_STATE_DIR", folders[side].path().join("ledgers"))))
    };
    for (side, earlier) in [(0, 9), (1, 999)] {
        parallel(0..3, |_| (0..earlier / 3).try_for_each(|_| test(side).map(drop)))
            .into_iter()
            .collect::<Result<()>>()?;
    }
    let [early, late] = rotate(ROUNDS, [&mut || test(0), &mut || test(1)])?;
    ratio("The 1,000th test", late, "the 10th", early, 1.2);
    Ok(())
}

/// The Sandboxes have a spec of a real one's size, and no Pods.
pub fn audit() -> Result<()> {
    let cluster = Lane::new()?.cluster;
    let (namespace, kind) = ("crowded", cluster.sandbox_kind()?);
    cluster.create(Kind::NAMESPACE, json!({ "metadata": { "name": namespace } }))?;
    let add = |index: usize| {
        let name = format!("e2e-crowds-{index:08}");
        let labels = json!({
            "openshell.ai/sandbox-id": index.to_string(),
            "openshell.ai/sandbox-name": name,
            "openshell.ai/sandbox-workspace": "default",
        });
        let metadata = json!({
            "name": format!("default--{name}"),
            "namespace": namespace,
            "labels": labels,
            "annotations": labels,
        });
        cluster.create(kind, json!({ "metadata": metadata, "spec": { "filler": "x".repeat(3000) } })).map(drop)
    };
    let in_namespace =
        |mut command: Command| command.env("OPENSHELL_E2E_SANDBOX_NAMESPACE", namespace).arg("audit").output();
    let mut spreads = Vec::new();
    for (range, label) in [(0..1000, "1,000"), (1000..10_000, "10,000")] {
        let found = format!(" {} sandboxes", range.end);
        parallel(range, add).into_iter().collect::<Result<(), _>>()?;
        let mut audit = || {
            time(|| {
                ensure!(String::from_utf8(in_namespace(Command::new(SANDBOX_E2E))?.stdout)?.contains(&found));
                Ok(())
            })
        };
        let [ours, theirs] =
            rotate(7, [&mut audit, &mut || time(|| kubectl(namespace, &["get", "sandbox", "-o", "name"]))])?;
        ratio(&format!("`audit` among {label}"), ours, "`kubectl get sandbox -o name`", theirs, 1.0);
        spreads.push(ours);
    }
    ratio("`audit` among 10,000", spreads[1], "among 1,000", spreads[0], 10.0);
    let bytes: f64 =
        String::from_utf8(in_namespace(myself(["--role", "peak-memory", SANDBOX_E2E])?)?.stdout)?.trim().parse()?;
    let megabytes = format!("{:.0} MB", bytes / 1e6);
    row("`audit` among 10,000, peak memory", &megabytes, "", &megabytes, "< 100 MB", bytes < 100e6);
    Ok(())
}
