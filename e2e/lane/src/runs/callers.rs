//! Tells, from a caller's ancestors, which test it is a part of. Where that is in doubt the answer is none, so that what
//! it creates goes later and not too soon.

use sandbox_harness_core::attempt::proxied::{Description, ScopeKind};
use sandbox_harness_core::util::process::shell_line;
use sandbox_harness_core::util::redact::redact_arguments;

use super::processes::{Process, file_name};

/// These lead a process group without being a test.
const NOT_TESTS: [&str; 3] = ["openshell", "timeout", "sudo"];
/// These give a process group to each of their steps, and one step may prepare for the next.
const TASK_RUNNERS: [&str; 7] = ["make", "mise", "just", "task", "turbo", "tox", "nox"];
const SHELLS: [&str; 5] = ["sh", "bash", "dash", "zsh", "fish"];

/// `lineage` is the caller's, nearest first, and ends with the process that has started the command.
pub fn test_of(lineage: &[Process]) -> Option<Description> {
    let pairs = || lineage.windows(2).map(|pair| (&pair[0], &pair[1]));
    let below_the_command = || pairs().take(lineage.len().saturating_sub(2));
    let is_nextests = |(process, parent): (&Process, &Process)| process.variables != parent.variables;
    if let Some((process, _)) = below_the_command().find(|pair| is_nextests(*pair)) {
        return of_nextest(process);
    }
    // A subshell has its parent's arguments, so it is the outermost that counts.
    let outermost = |tell: fn(&Process) -> Option<Description>| pairs().rev().find_map(|(process, _)| tell(process));
    outermost(of_bats_test)
        .or_else(|| outermost(of_bats_file))
        .or_else(|| outermost(of_cargo_test))
        .or_else(|| below_the_command().rev().find_map(|(process, parent)| of_group(process, parent)))
}

fn describe(kind: ScopeKind, name: &str, program: &str, process: &Process) -> Description {
    let rerun = shell_line(redact_arguments(process.arguments.iter()));
    Description { kind, name: name.into(), program: program.into(), rerun, is_retry: false, process: process.pid }
}

/// A setup script has no test's name, and what it makes is the run's.
fn of_nextest(process: &Process) -> Option<Description> {
    let (name, binary) = (process.variables.get("NEXTEST_TEST_NAME")?, process.variables.get("NEXTEST_BINARY_ID")?);
    let filter = format!("binary_id(={binary})");
    Some(Description {
        rerun: shell_line(["cargo", "nextest", "run", "-E", &filter, "--", "--include-ignored", "--exact", name]),
        is_retry: process.variables.get("NEXTEST_ATTEMPT").is_some_and(|number| number != "1"),
        ..describe(ScopeKind::Test, name, binary, process)
    })
}

/// The arguments that follow the name of one of bats's own scripts.
fn after<'a>(script: &str, process: &'a Process) -> Option<&'a [String]> {
    let at = process.arguments.iter().take(2).position(|word| file_name(word) == script)?;
    Some(&process.arguments[at + 1..])
}

/// Its last arguments are the file, the test's function, and some numbers.
fn of_bats_test(process: &Process) -> Option<Description> {
    let mut words = after("bats-exec-test", process)?.iter().rev().skip_while(|word| word.parse::<u32>().is_ok());
    let (name, file) = (bats_title(words.next()?), words.next()?);
    let pattern = String::from_iter(name.chars().map(|c| if c.is_alphanumeric() || c == ' ' { c } else { '.' }));
    let rerun = shell_line(["bats", "--filter", &format!("^{pattern}$"), file]);
    Some(Description { rerun, ..describe(ScopeKind::Test, &name, file_name(file), process) })
}

fn of_bats_file(process: &Process) -> Option<Description> {
    let file = file_name(after("bats-exec-file", process)?.iter().find(|word| word.ends_with(".bats"))?);
    Some(describe(ScopeKind::Setup, &format!("setup_file of {file}"), file, process))
}

/// bats writes a space as `_`, and any other byte that is no letter or digit as `-` and two hexadecimal digits.
fn bats_title(function: &str) -> String {
    let escaped = function.strip_prefix("test_").unwrap_or(function).replace('_', " ").replace('-', "%");
    percent_encoding::percent_decode_str(&escaped).decode_utf8_lossy().into()
}

fn of_cargo_test(process: &Process) -> Option<Description> {
    let (name, hash) = process.executable.rsplit_once("/deps/")?.1.rsplit_once('-')?;
    let is_a_test = hash.len() == 16 && hash.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_a_test.then(|| describe(ScopeKind::Binary, name, &process.executable, process))
}

fn of_group(process: &Process, parent: &Process) -> Option<Description> {
    let is_typed = SHELLS.contains(&parent.name()) && parent.arguments[1..].iter().all(|word| word.starts_with('-'));
    let is_a_test = process.leads_its_group
        && !is_typed
        && !NOT_TESTS.contains(&process.name())
        && !TASK_RUNNERS.contains(&parent.name());
    let words = redact_arguments(process.arguments.iter());
    let name = shell_line([process.name().to_owned()].into_iter().chain(words.into_iter().skip(1)));
    is_a_test.then(|| describe(ScopeKind::Test, &name, &process.executable, process))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `story` lists the processes from the command down. A `*` marks the leader of a group, and `N=` what nextest has set.
    fn told(story: &[&str]) -> Option<(ScopeKind, String, u32)> {
        let mut lineage = vec![Process::default()];
        for (pid, line) in (1..).zip(story) {
            let mut variables = lineage[0].variables.clone();
            let (nextests, line) = line.split_once("; ").unwrap_or(("", line));
            variables.extend(
                nextests
                    .split(' ')
                    .filter_map(|pair| pair.split_once('='))
                    .map(|(name, value)| (format!("NEXTEST_{name}"), value.into())),
            );
            let arguments = Vec::from_iter(line.trim_start_matches('*').split(' ').map(String::from));
            lineage.insert(
                0,
                Process {
                    pid,
                    parent: pid - 1,
                    leads_its_group: line.starts_with('*'),
                    executable: arguments[0].clone(),
                    arguments,
                    variables,
                },
            );
        }
        test_of(&lineage).map(|found| (found.kind, found.name, found.process))
    }

    #[test]
    fn each_runner_has_its_tests_told() {
        let (binary, cli) = ("target/debug/deps/smoke-0123456789abcdef", "openshell sandbox create");
        let (file, test) =
            ("bash /lib/bats-exec-file -x a.bats list", "bash /lib/bats-exec-test -x a.bats test_it-27s_up 1 1 1");
        for (story, kind, name, process) in [
            (
                &["cargo-nextest", &format!("TEST_NAME=a::b BINARY_ID=smoke; *{binary}"), "sh", cli][..],
                ScopeKind::Test,
                "a::b",
                2,
            ),
            (&["cargo", binary, cli], ScopeKind::Binary, "smoke", 2),
            (&["bats", file, test, test, cli], ScopeKind::Test, "it's up", 3),
            (&["bats", file, cli], ScopeKind::Setup, "setup_file of a.bats", 2),
            (&["python3 runner.py", "*/bin/bash one.sh", "*timeout 9", cli], ScopeKind::Test, "bash one.sh", 2),
        ] {
            assert_eq!(told(story), Some((kind, name.into(), process)), "{story:?}");
        }
    }

    #[test]
    fn in_doubt_it_is_no_tests() {
        for story in [
            &["*bash suite.sh", "openshell"][..],
            &["bash suite.sh", "*timeout 60", "sh setup.sh", "openshell"],
            &["python3 setup.py", "*openshell"],
            &["bash -i", "*python3 try.py"],
            &["mise run e2e", "*sh -c setup", "openshell"],
            &["cargo-nextest", "RUN_ID=1; *sh setup.sh", "openshell"],
            &[],
        ] {
            assert_eq!(told(story), None, "{story:?}");
        }
    }
}
