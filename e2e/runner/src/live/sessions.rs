//! What is assumed of commands in a sandbox, of its files, of its log and of its main process.

use std::fs;
use std::time::Duration;

use anyhow::{Result, ensure};
use sandbox_harness::{Condition, SandboxGuard};
use sandbox_harness_core::clients::cli::logs::time_of;
use sandbox_harness_core::model::upstream::DENIAL_MARKS;

use super::notebook::Notebook;
use super::notebook::Subject::Cli;

/// The last sleep lets the exec that creates the file return first.
pub const MAIN_PROCESS: &str =
    "trap exit TERM; echo began $((1 + 1)); until [ -e /sandbox/end ]; do sleep 0.2; done; sleep 1; exit 7";

/// Connects to its argument, through the sandbox's proxy if that has one. Even OpenShell's smallest image has Perl.
const CONNECT: &str = r#"
    my ($proxy) = ($ENV{HTTP_PROXY} // "") =~ m{//([^/]+)};
    my $socket = IO::Socket::INET->new(PeerAddr => $proxy // $ARGV[0], Timeout => 10) or exit;
    print $socket "CONNECT $ARGV[0] HTTP/1.1\r\nHost: $ARGV[0]\r\n\r\n" and <$socket> if $proxy;
"#;

/// An address that is reserved for documentation, and that no policy allows.
const NOWHERE: &str = "192.0.2.1:443";

/// For what a sandbox that is ready does within seconds.
const PATIENCE: Duration = Duration::from_secs(45);

pub async fn check(notebook: &mut Notebook, sandbox: &SandboxGuard) {
    let exec = async || {
        let script = r#"cat; echo "$1" >&2; echo kept > /sandbox/mark; exit 7"#;
        let output = sandbox.try_exec(["sh", "-c", script, "sh", "a 'b'"]).stdin("in").timeout(PATIENCE).await?;
        ensure!((output.status(), output.stdout(), output.stderr()) == (Some(7), "in", "a 'b'\n"), "{output:?}");
        Ok(())
    };
    notebook.check(Cli, "`sandbox exec` passes on arguments, input, both streams and the status", exec).await;

    notebook.check(Cli, "`sandbox upload` and `download` copy a file", async || copy_both_ways(sandbox).await).await;

    let connect = async || Ok(sandbox.wait_until(Condition::line("began 2").timeout(PATIENCE)).await?);
    notebook.check(Cli, "`sandbox connect` replays the main process's output", connect).await;

    let denial = async || {
        sandbox.exec(["perl", "-MIO::Socket::INET", "-e", CONNECT, NOWHERE]).timeout(PATIENCE).await?;
        sandbox.wait_until(Condition::log(NOWHERE).timeout(PATIENCE)).await?;
        let log = sandbox.logs().await?;
        let lines = Vec::from_iter(log.lines().filter(|line| line.contains(NOWHERE)));
        let is_denial = |line: &&str| time_of(line).is_some() && DENIAL_MARKS.iter().any(|mark| line.contains(mark));
        ensure!(lines.iter().any(is_denial), "it has:\n{}", lines.join("\n"));
        Ok(())
    };
    notebook.check(Cli, "`logs` marks a denied connection, and gives its time", denial).await;
}

async fn copy_both_ways(sandbox: &SandboxGuard) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (sent, received) = (folder.path().join("sent"), folder.path().join("received"));
    fs::write(&sent, "there and back")?;
    sandbox.upload(&sent, "/sandbox/note").await?;
    sandbox.download("/sandbox/note", &received).await?;
    let text = fs::read_to_string(received)?;
    ensure!(text == "there and back", "it came back as {text:?}");
    Ok(())
}

/// This ends the main process.
pub async fn check_after_restart(notebook: &mut Notebook, sandbox: &SandboxGuard) {
    let kept = async || {
        let output = sandbox.exec(["cat", "/sandbox/mark"]).timeout(PATIENCE).await?;
        ensure!(output.stdout() == "kept\n", "{output:?}");
        Ok(())
    };
    notebook.check(Cli, "a file in `/sandbox` survives a restart", kept).await;

    let exit = async || {
        sandbox.exec(["touch", "/sandbox/end"]).timeout(PATIENCE).await?;
        let record = sandbox.wait_for_exit().await?;
        ensure!(record.exit_code == Some(7), "it is {}, with the status {:?}", record.phase, record.exit_code);
        Ok(())
    };
    notebook.check(Cli, "the end of the main process leads to a final phase, and its status can be had", exit).await;
}
