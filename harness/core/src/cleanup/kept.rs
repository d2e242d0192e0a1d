//! Reaching and removing a sandbox that a test has kept, because its user asks for that.

use std::process::Command;

use super::backends::Backends;
use super::recovery::{client_for, recover};
use crate::clients::settings::Settings;
use crate::model::claim::{Claim, State};
use crate::store::ledger::{Ledger, LedgerContents, Line};
use crate::store::run_folder::recording_cli::RecordingCli;
use crate::{Error, Result};

/// The CLI's command for `arguments` about the sandbox of `claim`, which is in `ledger`. It fails if the sandbox has
/// gone, even if another has its name.
pub fn command_about(
    settings: &Settings,
    ledger: &LedgerContents,
    claim: &Claim,
    arguments: &[String],
) -> Result<Command> {
    let cli = RecordingCli::outside_any_test(client_for(ledger, settings)?.in_workspace(&claim.workspace));
    cli.record(&mut claim.clone())?.ok_or_else(|| Error::NotFound(claim.name.clone()))?;
    Ok(cli.client.command(arguments))
}

/// Removes all that the test of `claim` has kept, as its watchdog would have done. Returns those claims as they are
/// afterwards.
pub fn remove(backends: &Backends, contents: &LedgerContents, claim: &Claim) -> Result<Vec<Claim>> {
    let in_use = || Error::Invalid(format!("the process of test {} still runs; wait for it to end", claim.test));
    let ledger = Ledger::take_over(&backends.ledgers, &contents.path).ok_or_else(in_use)?;
    let is_kept =
        |other: &&Claim| other.attempt == claim.attempt && other.state == State::Kept && other.noun().is_some();
    let kept = Vec::from_iter(contents.claims.iter().filter(is_kept));
    for claim in &kept {
        ledger.append(&Line::Claim(Claim { state: State::Open, expires: None, ..Claim::clone(claim) }))?;
    }
    let settings = Settings { keep_failed: false, ..backends.settings.clone() };
    recover(&Backends { settings, ..backends.clone() }, &ledger)?;
    let mut claims = ledger.contents()?.map(|contents| contents.claims).unwrap_or_default();
    claims.retain(|now| kept.iter().any(|before| before.token == now.token));
    Ok(claims)
}
