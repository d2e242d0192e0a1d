//! What the gateway proxy adds to calls of the CLI, each of which also opens a connection.

use std::process::Stdio;
use std::time::Duration;

use anyhow::Result;
use sandbox_harness::compat::unique_sandbox_name;
use sandbox_harness_core::clients::environment::Environment;
use sandbox_harness_core::clients::settings::Settings;

use crate::measure::{Spread, is_simulated, ratio, rotate, row, time};
use crate::succeed;

const UPLOAD_BYTES: u64 = 200 << 20;

/// The CLI, on one of the two ways to the gateway.
struct Way(Environment);

impl Way {
    fn run(&self, arguments: &[&str]) -> Result<Duration> {
        let mut command = self.0.command(Settings::read(Environment::default())?.cli()?);
        time(|| {
            succeed(
                command.arg("sandbox").args(arguments).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()),
            )
        })
    }

    /// The times of the create, of `then` in that sandbox, and of its delete.
    fn with_a_sandbox(&self, then: impl Fn(&str) -> Result<Duration>) -> Result<[Duration; 3]> {
        let name = unique_sandbox_name();
        Ok([self.run(&["create", "--detach", "--name", &name])?, then(&name)?, self.run(&["delete", &name])?])
    }
}

pub fn rows() -> Result<()> {
    let (proxied, direct) = (Way(Environment::default()), Way(Settings::read(Environment::default())?.environment));
    let compare = |rounds, sample: &dyn Fn(&Way) -> Result<Duration>| -> Result<[Spread; 2]> {
        rotate(rounds, [&mut || sample(&proxied), &mut || sample(&direct)])
    };

    let [ours, theirs] = compare(101, &|way| way.run(&["list"]))?;
    let added = (ours.median() - theirs.median()) * 1000.0;
    row(
        "`sandbox list` through the gateway proxy",
        ours,
        format_args!("direct: {theirs}"),
        format_args!("{added:+.1} ms"),
        "≤ +2 ms",
        added <= 2.0,
    );

    // Simulated creates are quick, and vary by more than the 5% that is looked for.
    let rounds = if is_simulated() { 51 } else { 5 };
    let test = |way: &Way| way.with_a_sandbox(|name| way.run(&["exec", "--name", name, "--no-tty", "--", "true"]));
    let [ours, theirs] = compare(rounds, &|way| Ok(test(way)?[0]))?;
    ratio("a create through the gateway proxy", ours, "direct", theirs, 1.05);
    let [ours, theirs] = compare(rounds, &|way| Ok(test(way)?.iter().sum()))?;
    ratio("a create, a command and a delete through the gateway proxy", ours, "direct", theirs, 1.05);

    // The simulator's uploads do not pass through its gateway.
    if !is_simulated() {
        let file = tempfile::NamedTempFile::new()?;
        file.as_file().set_len(UPLOAD_BYTES)?;
        let path = file.path().to_string_lossy();
        let [ours, theirs] =
            compare(1, &|way| Ok(way.with_a_sandbox(|name| way.run(&["upload", name, &path, "/tmp"]))?[1]))?;
        ratio("an upload of 200 MB through the gateway proxy", ours, "direct", theirs, 1.2);
    }
    Ok(())
}
