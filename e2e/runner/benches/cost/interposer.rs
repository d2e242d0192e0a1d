//! What the interposer adds while no fault is placed. One lane has it and one does not, and a
//! process inside each takes the samples that the driver asks for.

use std::cell::RefCell;
use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use sandbox_harness::Fixture;
use sandbox_harness_core::clients::control::Control;
use sandbox_harness_core::clients::environment::Environment;
use sandbox_harness_core::clients::kubernetes::{Cluster, Select};
use sandbox_harness_core::clients::settings::Settings;
use sandbox_harness_core::model::faults::protocol::{CONTROL_VARIABLE, Order};
use tempfile::TempDir;

use crate::SANDBOX_E2E;
use crate::measure::{Spread, ratio, rotate, row, time};
use crate::roles::block_on;

const FAULTS: &str = "SANDBOX_E2E_FAULTS";
const REQUESTS: usize = 501;

/// Simulated creates vary by about 10%, so fewer cannot show a difference of 5%.
const CREATES: usize = 301;
const REAL_CREATES_PER_LANE: usize = 20;

/// Lets the previous sandbox finish going before the clock starts.
const QUIET: Duration = Duration::from_millis(100);

/// On `local`, where both lanes can be up at once.
pub fn rows() -> Result<()> {
    let (with, without) = (RefCell::new(Sampler::start(true)?), RefCell::new(Sampler::start(false)?));

    let request = |route| with.borrow_mut().sample(route);
    let [through, direct] = rotate(REQUESTS, [&mut || request("through"), &mut || request("direct")])?;
    let added = (through.median() - direct.median()) * 1000.0;
    let against = format_args!("straight to the API server: {direct}");
    row(
        "a request through the idle interposer",
        through,
        against,
        format_args!("{added:+.1} ms"),
        "≤ +2 ms",
        added <= 2.0,
    );

    let [ours, theirs] =
        rotate(CREATES, [&mut || with.borrow_mut().sample("create"), &mut || without.borrow_mut().sample("create")])?;
    create_row(ours, theirs);
    with.into_inner().end().and(without.into_inner().end())
}

/// On a lane that installs the chart. A cluster takes one release at a time, so the lanes take turns.
pub fn row_on_chart() -> Result<()> {
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for interposed in [true, false, false, true] {
        let mut sampler = Sampler::start(interposed)?;
        for _ in 0..REAL_CREATES_PER_LANE {
            if interposed { &mut ours } else { &mut theirs }.push(sampler.sample("create")?);
        }
        sampler.end()?;
    }
    create_row(Spread::of(ours), Spread::of(theirs));
    Ok(())
}

fn create_row(ours: Spread, theirs: Spread) {
    ratio("a create with the idle interposer", ours, "without it", theirs, 1.05);
}

struct Sampler {
    run: Child,
    samples: Lines<BufReader<ChildStdout>>,
    _evidence: TempDir,
}

impl Sampler {
    fn start(interposed: bool) -> Result<Self> {
        let (mut run, evidence) = (Command::new(SANDBOX_E2E), tempfile::tempdir()?);
        run.args(["run", "--"]).arg(std::env::current_exe()?).args(["--role", "sampler"]);
        run.env(FAULTS, u8::from(interposed).to_string()).env("SANDBOX_E2E_ARTIFACTS", evidence.path());
        let mut run = run.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let samples = BufReader::new(run.stdout.take().context("no pipe")?).lines();
        Ok(Self { run, samples, _evidence: evidence })
    }

    /// Waiting closes its stdin, which ends the sampler and so its lane.
    fn end(mut self) -> Result<()> {
        ensure!(self.run.wait()?.success(), "a lane failed");
        Ok(())
    }

    fn sample(&mut self, what: &str) -> Result<Duration> {
        writeln!(self.run.stdin.as_ref().context("no pipe")?, "{what}")?;
        let nanoseconds = self.samples.next().context("the lane has ended; try `sandbox-e2e doctor`")??;
        Ok(Duration::from_nanos(nanoseconds.parse()?))
    }
}

/// The role inside a lane: for each line of stdin it takes one sample, and prints that.
pub fn sampler() -> Result<()> {
    let connect = |environment| Cluster::new(&Settings::read(environment)?)?.context("no cluster");
    let (direct, mut gateways) = (connect(Environment::default())?, Environment::default());
    let control = gateways.path(CONTROL_VARIABLE).context("no control folder")?;
    if gateways.flag(FAULTS)? {
        // A lane goes on without the interposer if its gateway cannot reach that.
        Control::connect(&control)?.ask::<()>(&Order::CheckInterposer)?;
    }
    gateways.set("KUBECONFIG", control.join("kubeconfig"));
    let through = connect(gateways);

    // The request is about a sandbox, so that the interposer looks for faults and logs it.
    let fixture = block_on(Fixture::start())?;
    let _standing = block_on(fixture.sandbox().create())?;
    let resource = direct.sandboxes(&Select::everywhere())?.pop().context("the sandbox has no resource")?;
    let namespace = resource.namespace.unwrap_or_default();
    let path = format!("/apis/{}/namespaces/{namespace}/sandboxes/{}", resource.kind.api_version, resource.name);
    for line in std::io::stdin().lines() {
        let taken = match (line?.as_str(), &through) {
            ("direct", _) => time(|| Ok(direct.get(&path)?))?,
            ("through", Ok(through)) => time(|| Ok(through.get(&path)?))?,
            ("create", _) => {
                let (sandbox, cli) = (block_on(fixture.reserve())?, Settings::read(Environment::default())?.cli()?);
                std::thread::sleep(QUIET);
                let mut create = Command::new(cli);
                create.args(["sandbox", "create", "--detach", "--name", sandbox.name()]).stdin(Stdio::null());
                time(|| crate::succeed(create.stdout(Stdio::null())))?
            }
            (other, _) => bail!("this lane cannot sample `{other}`"),
        };
        println!("{}", taken.as_nanos());
    }
    block_on(fixture.finish())
}
