//! `sandbox-e2e expose`.

use std::io::Write;

use anyhow::Result;
use sandbox_e2e_host::status;
use sandbox_harness_core::attempt::lane_session::LaneSession;
use sandbox_harness_core::clients::environment::Environment;
use sandbox_harness_core::clients::settings::Settings;

#[derive(clap::Args)]
pub struct Arguments {
    /// The port of a server on this machine
    port: u16,
}

pub fn main(Arguments { port }: Arguments) -> Result<u8> {
    let settings = Settings::read(Environment::default())?;
    let session = LaneSession::join(&settings)?;
    writeln!(std::io::stdout(), "{}", session.expose(&settings, port)?)?;
    // A test that is killed closes its end of the pipe too.
    std::io::copy(&mut std::io::stdin(), &mut std::io::sink())?;
    Ok(status::CLEAN)
}
