//! What safety costs. Each row times its sides in one run, in rotating order.
//!
//! The driver starts a lane and runs itself inside it, once for each row, so that a row can have
//! its own environment. Arguments select rows by name.

mod interposer;
mod lane_start;
mod masking;
mod measure;
mod proxy;
mod relay;
mod report;
mod roles;
mod room;
mod rows;
mod sharing;
mod streaming;
mod whole_test;

use std::process::Command;

use anyhow::{Result, ensure};
use sandbox_harness_core::clients::environment::Environment;
use sandbox_harness_core::clients::settings::Settings;

const SANDBOX_E2E: &str = env!("CARGO_BIN_EXE_sandbox-e2e");

type Row = fn() -> Result<()>;

/// Each row's name, the simulator's faults for it, and whether it may run against a real gateway.
const ROWS: [(&str, Row, &str, bool); 16] = [
    ("removal", rows::removal, "", true),
    ("finish", rows::finish, "pod-lingers=2s", true),
    ("waiter", rows::waiter, "", true),
    ("fixture", rows::fixture, "", true),
    ("sigkill", rows::sigkill, "", true),
    ("test", whole_test::row, "", true),
    ("proxy", proxy::rows, "", true),
    ("streaming", streaming::rows, "", true),
    ("relay", relay::rows, "", true),
    ("quota", room::quota, "", true),
    ("width", room::width, "", true),
    ("sharing", sharing::row, "", true),
    ("masking", masking::speed, "", true),
    ("report", report::rows, "", true),
    ("ledger", rows::ledger, "", false),
    ("audit", rows::audit, "", false),
];

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let arguments: Vec<_> = arguments.iter().map(String::as_str).collect();
    let lane = Environment::default().text("SANDBOX_E2E_LANE").map_or("local".into(), |lane| lane.to_lowercase());
    let local = lane == "local";
    let wanted = |names: &[&str], name| names.is_empty() || names.contains(&name);
    match arguments.as_slice() {
        ["--role", "sampler"] => interposer::sampler(),
        ["--role", "suite", side] => sharing::suite(side),
        ["--role", "one-command", side] => sharing::test(side),
        ["--role", "forty-tests", threads] => room::suite(threads.parse()?),
        ["--role", role, rest @ ..] => roles::play(role, rest),
        ["--row", name] => ROWS.iter().filter(|row| row.0 == *name).try_for_each(|row| row.1()),
        ["--inside", names @ ..] => {
            for (name, _, faults, _) in ROWS.iter().filter(|row| wanted(names, row.0) && (local || row.3)) {
                // What a row does by hand must not pay for the gateway proxy.
                let direct = Settings::read(Environment::default())?.environment;
                let mut row =
                    if *name == "proxy" { Environment::default() } else { direct }.command(std::env::current_exe()?);
                succeed(
                    row.args(["--row", name]).env("SANDBOX_SIM_FAULTS", faults).env_remove("SANDBOX_E2E_ARTIFACTS"),
                )?;
            }
            Ok(())
        }
        names => {
            let known: Vec<_> = ROWS.iter().map(|row| row.0).chain(["interposer", "lane"]).collect();
            ensure!(names.iter().all(|name| known.contains(name)), "the rows are {}", known.join(", "));
            println!("| Measure | Median (quartiles) | Against | Result | Target |\n|---|---|---|---|---|");
            if local && wanted(names, "lane") {
                lane_start::row()?;
            }
            if lane != "attach" && wanted(names, "interposer") {
                if local { interposer::rows() } else { interposer::row_on_chart() }?;
            }
            let evidence = tempfile::tempdir()?;
            let mut run = Command::new(SANDBOX_E2E);
            succeed(
                run.args(["run", "--"])
                    .arg(std::env::current_exe()?)
                    .arg("--inside")
                    .args(names)
                    .env("SANDBOX_E2E_ARTIFACTS", evidence.path()),
            )
        }
    }
}

fn myself<const N: usize>(arguments: [&str; N]) -> Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(arguments);
    Ok(command)
}

fn succeed(command: &mut Command) -> Result<()> {
    let status = command.status()?;
    ensure!(status.success(), "{command:?} failed ({status})");
    Ok(())
}
