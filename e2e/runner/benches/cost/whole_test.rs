//! A whole test with evidence on, against the same steps by hand.

use std::process::{Command, Stdio};

use anyhow::Result;
use sandbox_harness::Fixture;
use sandbox_harness_core::clients::environment::Environment;
use sandbox_harness_core::clients::settings::Settings;

use crate::measure::{ratio, rotate, time};
use crate::roles::block_on;
use crate::succeed;

const ROUNDS: usize = 15;

pub fn row() -> Result<()> {
    let (settings, evidence) = (Settings::read(Environment::default())?, tempfile::tempdir()?);
    let with_the_harness = async || {
        let fixture = Fixture::builder().artifacts(evidence.path()).start().await?;
        let sandbox = fixture.sandbox().create().await?;
        sandbox.exec(["true"]).await?;
        // As under the test attribute, the guard goes first, and has to save evidence in case the test failed.
        drop(sandbox);
        fixture.finish().await
    };
    let [ours, theirs] =
        rotate(ROUNDS, [&mut || time(|| block_on(with_the_harness())), &mut || time(|| by_hand(&settings))])?;
    ratio("A whole test, with evidence", ours, "by hand, with `kubectl wait`", theirs, 1.0);
    Ok(())
}

fn by_hand(settings: &Settings) -> Result<()> {
    let run = |command: &mut Command| succeed(command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()));
    // A generated name lets the run remove the sandbox, should the benchmark be interrupted.
    let (cli, name) = (settings.cli()?, sandbox_harness::compat::unique_sandbox_name());
    run(Command::new(&cli).args(["sandbox", "create", "--detach", "--name", &name]))?;
    run(Command::new(&cli).args(["sandbox", "exec", "--name", &name, "--no-tty", "--", "true"]))?;
    run(Command::new(&cli).args(["sandbox", "delete", &name]))?;

    let resource = format!("{}--{name}", settings.workspace);
    let objects = [format!("pod/{resource}"), format!("pvc/workspace-{resource}")];
    run(Command::new("kubectl").args(["--namespace", &settings.namespace, "wait", "--for=delete"]).args(objects))
}
