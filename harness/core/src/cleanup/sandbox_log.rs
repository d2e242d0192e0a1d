//! The log that the gateway keeps for a sandbox (`openshell logs`). It goes with the sandbox, and it
//! is the only place that says why a policy denied a request.

use std::time::SystemTime;

use super::cleaner::Cleaner;
use super::{collect, snapshot};
use crate::Result;
use crate::clients::cli::{Cli, logs};
use crate::model::claim::Claim;
use crate::model::upstream::DENIAL_MARKS;
use crate::store::run_folder::recording_cli::RecordingCli;
use crate::store::run_folder::save_log;
use crate::util::deadline::Deadline;

const LOG_FILE: &str = "openshell.log";

/// Reads the log. The call is not recorded, because it is not the test's.
pub(crate) fn fetch(cli: &Cli, claim: &Claim, deadline: Deadline) -> Result<String> {
    logs::read(&cli.in_workspace(&claim.workspace).by(deadline), &claim.name, |cli, arguments| cli.run(arguments))
}

/// Adds the log to the sandbox's evidence, with its denials in a file of their own.
pub(crate) fn save(cli: &RecordingCli, claim: &Claim, log: &Result<String>) {
    let Some(folder) = snapshot::folder(cli, claim) else { return };
    let log = log.as_ref().map_or_else(|error| format!("[could not be read: {error}]\n"), String::clone);
    save_log(&folder, LOG_FILE, &log);
    let denials: String = denials(&log).map(|denial| format!("{denial}\n")).collect();
    if !denials.is_empty() {
        save_log(&folder, "denials.txt", &denials);
    }
}

/// Saves the snapshot, the collected files and the log of a sandbox whose test has died.
pub(crate) fn preserve_with_log(cleaner: &Cleaner<'_>, claim: &Claim) {
    cleaner.preserve(claim);
    collect::save(cleaner.backends, &cleaner.cli, claim);
    let deadline = Deadline::after(cleaner.backends.settings.step_timeout() / 2);
    let is_wanted = snapshot::folder(&cleaner.cli, claim).is_some_and(|folder| !folder.join(LOG_FILE).exists());
    if is_wanted && cleaner.backends.holds_its_name(&cleaner.cli, claim, deadline) {
        save(&cleaner.cli, claim, &fetch(&cleaner.cli.client, claim, deadline));
    }
}

/// When the first line of `log` was written, by the gateway's clock.
pub(crate) fn first_time(log: &str) -> Option<SystemTime> {
    SystemTime::UNIX_EPOCH.checked_add(log.lines().filter_map(logs::time_of).min()?)
}

/// The lines of `log` that report a denial, without their time, source, level and target.
pub(crate) fn denials(log: &str) -> impl Iterator<Item = &str> {
    let is_denial = |line: &&str| DENIAL_MARKS.iter().any(|mark| line.contains(mark));
    log.lines().filter(is_denial).map(|line| line.splitn(5, "] ").last().unwrap_or(line))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_denials_are_picked_and_their_reason_stays() {
        let log = "[1.000] [sandbox] [OCSF ] [ocsf] NET:OPEN [INFO] ALLOWED curl(7) -> a.test:443 [policy:a engine:opa]\n\
                   [1.001] [gateway] [INFO ] [server] permission denied for somebody\n\
                   [1.002] [sandbox] [OCSF ] [ocsf] NET:OPEN [MED] DENIED curl(8) -> b.test:443 [reason:no policy]\n";
        assert_eq!(Vec::from_iter(denials(log)), ["NET:OPEN [MED] DENIED curl(8) -> b.test:443 [reason:no policy]"]);
        assert_eq!(denials("[1.003] [sandbox] [OCSF ] [ocsf] CONFIG:FAIL_CLOSED [HIGH] Rejected").count(), 1);
    }
}
