//! What the harness adds to a failed test's own message: its sandboxes' policy denials, and main processes that
//! failed. Both go with the sandbox, so they are collected just before its removal.

use std::sync::Mutex;
use std::time::Duration;

use super::attachment::{Attachment, describe_exit, live_file};
use crate::attempt::context::TestContext;
use crate::cleanup::{collect, sandbox_log, snapshot};
use crate::clients::cli::Reply;
use crate::model::claim::Claim;
use crate::model::upstream::reads_as_denied;
use crate::store::run_folder::save_log;
use crate::util::deadline::Deadline;
use crate::util::process::quote;
use crate::util::threads::lock;
use crate::{Error, Result};

/// The supervisor sends its log to the gateway every 500 ms, so a denial shows up that much later.
const LOG_DELAY: Duration = Duration::from_millis(800);
const MOST_DENIALS_SHOWN: usize = 5;

/// What is known about one sandbox that could explain a failure.
pub struct Clues(Mutex<Collected>);

#[derive(Default)]
struct Collected {
    /// Whether the log may hold other tests' denials too.
    is_shared: bool,
    /// When the log will have caught up with the latest command.
    log_complete: Option<Deadline>,
    /// How many commands looked as if a policy had denied them.
    suspects: usize,
    wait_failed: bool,
    /// Whether the test is known to have failed.
    has_failed: bool,
    /// The command lines that the test expected to fail, and the others.
    meant_to_fail: Vec<String>,
    other_commands: Vec<String>,
    /// `None` until they have been collected.
    clues: Option<Vec<String>>,
}

impl Clues {
    pub(crate) fn new(is_shared: bool) -> Self {
        Self(Mutex::new(Collected { is_shared, ..Collected::default() }))
    }

    /// Notes that a command in the sandbox has ended, and whether a denial may be behind its result.
    pub(crate) fn command_ended(&self, line: &str, was_meant_to_fail: bool, suspect: bool) {
        let mut state = lock(&self.0);
        let commands = if was_meant_to_fail { &mut state.meant_to_fail } else { &mut state.other_commands };
        commands.push(line.into());
        state.log_complete = Some(Deadline::after(LOG_DELAY));
        state.suspects += usize::from(suspect);
    }

    /// Notes that a wait has failed, perhaps because the main process was denied something.
    pub fn wait_failed(&self) {
        lock(&self.0).wait_failed = true;
    }

    /// Notes that the test has failed, which makes it worth waiting for a denial that is late.
    pub(crate) fn test_failed(&self) {
        lock(&self.0).has_failed = true;
    }

    /// Saves the sandbox's evidence, and collects what could explain a failure.
    ///
    /// A guard's `Drop` calls this in passing tests too. So the log is read beside the snapshot, and
    /// without a snapshot only if something points to a denial.
    pub(crate) fn collect(&self, context: &TestContext, attachment: &Attachment, claim: &Claim) {
        let cli = &context.cli;
        let mut state = lock(&self.0);
        let has_failed = state.has_failed || std::thread::panicking();
        if state.clues.is_some() || claim.id.is_none() {
            return context.cleaner().preserve(claim);
        }
        let looks_failed = state.suspects > 0 || state.wait_failed || (has_failed && state.log_complete.is_some());
        let wants_log = cli.recorder.folder().is_some() || looks_failed;
        let expected = if has_failed || state.is_shared { usize::MAX } else { state.suspects };
        let log_complete = state.log_complete;
        let log = std::thread::scope(|scope| {
            let reader = wants_log.then(|| scope.spawn(|| read_log(context, claim, expected, log_complete)));
            context.cleaner().preserve(claim);
            collect::save(context.backends(), cli, claim);
            reader.and_then(|reader| reader.join().ok())
        });

        let exit = attachment.output().ok().filter(|output| !output.success()).as_ref().and_then(describe_exit);
        attachment.detach();
        if let Some(log) = &log {
            sandbox_log::save(cli, claim, log);
        }
        if let (Some(job), Some(folder)) = (attachment.latest(), snapshot::folder(cli, claim)) {
            let text = job.files.recent_text().unwrap_or_else(|error| format!("[could not be read: {error}]\n"));
            save_log(&folder, "main.log", &text);
            let _ = live_file(cli, &claim.name).map(std::fs::remove_file);
        }
        let log = log.and_then(Result::ok).unwrap_or_default();
        let denials = describe_denials(sandbox_log::denials(&log).filter(|denial| !state.was_provoked(denial)));
        state.clues = Some(denials.into_iter().chain(exit).collect());
    }
}

impl Collected {
    /// Whether `denial` is one that the test asked for: only commands that were meant to fail name its host, and
    /// nothing else looks denied. Such a denial is no cause of the failure.
    fn was_provoked(&self, denial: &str) -> bool {
        let Some(host) = denied_host(denial) else { return false };
        let name_it = |commands: &[String]| commands.iter().any(|command| command.contains(host));
        self.suspects == 0 && !self.wait_failed && name_it(&self.meant_to_fail) && !name_it(&self.other_commands)
    }
}

/// The host in `... -> HOST:PORT [...]` or in `... -> GET http://HOST/ [...]`.
fn denied_host(denial: &str) -> Option<&str> {
    let target = denial.split_once(" -> ")?.1.split(" [").next()?.rsplit(' ').next()?;
    let address = target.split_once("://").map_or(target, |(_, rest)| rest);
    address.split([':', '/']).next().filter(|host| !host.is_empty())
}

/// Whether a command looks as if its policy had refused it: it says so, or it failed and had a URL among
/// its arguments.
pub(crate) fn looks_denied(reply: &Reply) -> bool {
    reads_as_denied(&reply.output) || (!reply.output.success() && reply.line.contains("://"))
}

/// Reads the log again until it has `expected` denials, or has caught up with the last command.
fn read_log(context: &TestContext, claim: &Claim, expected: usize, complete: Option<Deadline>) -> Result<String> {
    let deadline = Deadline::after(context.settings().step_timeout() / 2);
    if !context.process.backends.holds_its_name(&context.cli.unrecorded(), claim, deadline) {
        return Err(Error::NotFound(claim.name.clone()));
    }
    loop {
        let remaining = complete.map_or(Duration::ZERO, |complete| complete.remaining().min(deadline.remaining() / 2));
        let log = sandbox_log::fetch(&context.cli.client, claim, deadline)?;
        if remaining < LOG_DELAY / 16 || sandbox_log::denials(&log).count() >= expected {
            return Ok(log);
        }
        std::thread::sleep(remaining.min(LOG_DELAY / 4));
    }
}

/// The clues about a failed test's `sandboxes` that its `failure` does not have already.
pub(crate) fn beyond<'a>(failure: &str, sandboxes: impl Iterator<Item = (&'a str, &'a Clues)>) -> Vec<String> {
    let mut lines = Vec::new();
    for (sandbox, clues) in sandboxes {
        let state = lock(&clues.0);
        let caveat = if state.is_shared { " (shared, so another test may be the cause)" } else { "" };
        // An error may have the main process's exit already, indented further.
        let is_new = |clue: &&String| !failure.contains(clue.lines().next().unwrap_or_default());
        let clues = state.clues.iter().flatten().filter(is_new);
        lines.extend(clues.map(|clue| format!("sandbox {sandbox}{caveat}: {clue}")));
    }
    lines
}

fn describe_denials<'a>(denials: impl Iterator<Item = &'a str>) -> Option<String> {
    let denials = Vec::from_iter(denials);
    let latest = &denials[denials.len().saturating_sub(MOST_DENIALS_SHOWN)..];
    let heading = match denials.len() {
        0 => return None,
        1 => "its policy denied a request".into(),
        count if count == latest.len() => format!("its policy denied {count} requests"),
        count => format!("its policy denied {count} requests, of which these are the last"),
    };
    Some(format!("{heading}:\n  {}", quote(&latest.join("\n  "))))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Output;

    #[test]
    fn only_a_likely_denial_is_waited_for() {
        let cases = [
            ("curl -w %{http_code} a.test", 0, "403", true),
            ("curl http://a.test", 0, r#"{"error":"policy_denied"}"#, true),
            ("curl -sf http://a.test", 22, "", true),
            ("curl http://a.test", 0, "200 OK", false),
            ("nc a.test 443", 1, "nc: connect to a.test port 443 (tcp) failed: Permission denied", true),
            ("node get.js", 1, "Error: connect EPERM 198.18.0.2:443", true),
            ("ping a.test", 2, "ping: a.test: Temporary failure in name resolution", true),
            ("sha1sum a", 0, "9f403c", false),
            ("touch /etc/a", 1, "Permission denied", false),
        ];
        for (line, status, stdout, expected) in cases {
            let reply = Reply { line: line.into(), output: Output::new(Some(status), stdout, "") };
            assert_eq!(looks_denied(&reply), expected, "{line}");
        }
    }

    #[test]
    fn a_denial_that_the_test_asked_for_is_no_clue() {
        let clues = Clues::new(false);
        let provoked = || {
            ["HTTP:GET DENIED curl(3) -> GET http://a.test:80/x [policy:-]", "NET:OPEN DENIED nc(4) -> b.test:443 [a]"]
                .map(|denial| lock(&clues.0).was_provoked(denial))
        };
        clues.command_ended("curl http://a.test/x", true, false);
        assert_eq!(provoked(), [true, false]);
        clues.command_ended("fetch a.test", false, false);
        assert_eq!(provoked(), [false, false]);
    }

    #[test]
    fn many_denials_are_counted_and_the_last_are_shown() {
        let log: String =
            (1..=7).map(|n| format!("[1] [sandbox] [OCSF ] [ocsf] NET:OPEN [MED] DENIED host{n}\n")).collect();
        let text = describe_denials(sandbox_log::denials(&log)).unwrap();
        assert!(text.starts_with(
            "its policy denied 7 requests, of which these are the last:\n  NET:OPEN [MED] DENIED host3\n"
        ));
        assert!(text.ends_with("host7"), "{text}");
    }
}
