//! The processes that rows start and time.

use std::io::Read;
use std::process::{Command, Stdio};

use anyhow::{Result, bail};
use nix::sys::resource::UsageWho;
use sandbox_harness::Fixture;

use crate::measure::peak_memory;

pub fn block_on<T>(test: impl Future<Output = sandbox_harness::Result<T>>) -> Result<T> {
    Ok(tokio::runtime::Builder::new_current_thread().build()?.block_on(test)?)
}

pub fn play(role: &str, arguments: &[&str]) -> Result<()> {
    match (role, arguments) {
        ("empty-test", []) => block_on(async { Fixture::start().await?.finish().await }),
        // A chosen name makes a test read the other ledgers.
        ("named-test", [name]) => block_on(async {
            let fixture = Fixture::start().await?;
            let _sandbox = fixture.sandbox().name(*name).create().await?;
            fixture.finish().await
        }),
        ("victim", []) => block_on(async {
            let fixture = Fixture::start().await?;
            let sandbox = fixture.sandbox().create().await?;
            println!("{}", sandbox.name());
            std::io::stdin().read_to_end(&mut Vec::new())?;
            fixture.finish().await
        }),
        ("peak-memory", [program, rest @ ..]) => {
            Command::new(program).args(rest).stdout(Stdio::null()).status()?;
            println!("{}", peak_memory(UsageWho::RUSAGE_CHILDREN)?);
            Ok(())
        }
        _ => bail!("there is no role {role}"),
    }
}
