//! Copying the files that a test has named with `collect` out of its sandbox.
//!
//! A command in the sandbox reads them. `sandbox download` would do so with no limit on their size.

use std::ffi::OsString;
use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::backends::Backends;
use super::snapshot;
use crate::clients::cli::{not_a_flag, words};
use crate::model::claim::Claim;
use crate::store::run_folder::recording_cli::RecordingCli;
use crate::store::run_folder::user_files::{COLLECTED, MOST_IN_ALL, MOST_READ_PER_FILE, UserFiles};
use crate::util::deadline::Deadline;
use crate::util::process::quote;

/// Base64 makes the files a third longer.
const MOST_TRANSFERRED: usize = MOST_IN_ALL / 2 * 3;

/// Adds the claim's files to the sandbox's evidence, unless that has been done. It must come after the snapshot, which
/// tells a watchdog what the sandbox's secrets are.
pub(crate) fn save(backends: &Backends, cli: &RecordingCli, claim: &Claim) {
    let Some(folder) = snapshot::folder(cli, claim).map(|folder| folder.join(COLLECTED)) else { return };
    if claim.collect.is_empty() || folder.exists() {
        return;
    }
    let deadline = Deadline::after(backends.settings.step_timeout());
    let mut files = UserFiles::new(folder);
    if !backends.holds_its_name(&cli.unrecorded(), claim, deadline) {
        return files.note("nothing was collected, because the sandbox could not be found");
    }
    let client = cli.client.in_workspace(&claim.workspace).by(deadline);
    for path in &claim.collect {
        match client.run(arguments(&claim.name, Path::new(path))) {
            Ok(output) => {
                unpack(output.stdout_bytes(), path, &mut files);
                if !output.stderr().trim().is_empty() {
                    files.note(&format!("{path} was not collected whole: {}", quote(output.stderr())));
                }
            }
            Err(error) => {
                let cause = error.to_string();
                let cause = cause.rsplit_once("` ").map_or(&*cause, |(_command, rest)| rest);
                files.note(&format!("{path} was not collected, which takes a running sandbox; the command {cause}"));
            }
        }
    }
}

/// For each file under `path`, the command prints its name below `path`, its size, and its end in Base64. A zero byte
/// follows each of the three.
fn arguments(sandbox: &str, path: &Path) -> Vec<OsString> {
    let print_each = format!(
        r#"for file; do printf '%s\000%s\000' "${{file#"$0"}}" "$(wc -c <"$file")"; tail -c {MOST_READ_PER_FILE} "$file" | base64; printf '\000'; done"#
    );
    let find = format!(r#"find -H "$1" -type f -exec sh -c "$2" "$1" {{}} + | head -c {MOST_TRANSFERRED}"#);
    let command = words(["sandbox", "exec", "--name", sandbox, "--no-tty", "--", "sh", "-c", &find, "collect"]);
    [command, vec![not_a_flag(path).into(), print_each.into()]].concat()
}

fn unpack(printed: &[u8], path: &str, files: &mut UserFiles) {
    let fields = Vec::from_iter(printed.split(|byte| *byte == 0));
    // What follows the last zero byte is empty, or else cut short.
    for file in fields[..fields.len() - 1].chunks_exact(3) {
        let name = format!("{path}/{}", String::from_utf8_lossy(file[0]));
        let name = Path::new(&name).components().as_path();
        let encoded = Vec::from_iter(file[2].iter().copied().filter(|byte| !byte.is_ascii_whitespace()));
        match (BASE64_STANDARD.decode(encoded), String::from_utf8_lossy(file[1]).trim().parse::<usize>()) {
            (Ok(end), Ok(size)) => files.save(name, &end, size),
            _ => files.note(&format!("{} could not be read", name.display())),
        }
    }
    if printed.len() >= MOST_TRANSFERRED {
        files.note(&format!("the rest of {path} is left out: the limit is {} MiB in all", MOST_IN_ALL >> 20));
    }
}
