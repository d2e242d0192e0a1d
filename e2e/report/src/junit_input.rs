//! Reads the verdicts in the JUnit file that a run's command has written.

use std::fs;
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow, ensure};
use sandbox_harness_core::policy::verdicts::Case;
use serde::Deserialize;
use serde::de::IgnoredAny;

/// A file system may round a file's time down by this much.
const COARSEST_TIME: Duration = Duration::from_secs(1);

/// `<testsuites>` or `<testsuite>`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Suite {
    testsuite: Vec<Suite>,
    testcase: Vec<TestCase>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct TestCase {
    #[serde(rename = "@name")]
    name: String,
    #[serde(rename = "@classname")]
    class: String,
    failure: Vec<Problem>,
    error: Vec<Problem>,
    skipped: Vec<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Problem {
    #[serde(rename = "@message")]
    message: String,
    #[serde(rename = "$text")]
    text: String,
}

/// The cases that were not skipped. A file from before the command `began` is an earlier run's, and is refused.
pub fn read(file: &Path, began: SystemTime) -> Result<Vec<Case>> {
    let read = || {
        ensure!(fs::metadata(file)?.modified()? + COARSEST_TIME >= began, "the command has not written it");
        parse(&String::from_utf8_lossy(&fs::read(file)?))
    };
    read().with_context(|| format!("--junit: could not read {}", file.display()))
}

fn parse(xml: &str) -> Result<Vec<Case>> {
    // Each cause of this error repeats its text.
    quick_xml::de::from_str(xml).map(cases).map_err(|error| anyhow!("it is not a complete JUnit file: {error}"))
}

fn cases(suite: Suite) -> Vec<Case> {
    let case = |TestCase { name, class, failure, error, .. }| {
        let words = |Problem { message, text }| [text, message].into_iter().find(|words| !words.trim().is_empty());
        let failure = failure
            .into_iter()
            .chain(error)
            .next()
            .map(|problem| words(problem).unwrap_or("Its runner gives no message.".into()));
        Case { class, name, failure }
    };
    let own = suite.testcase.into_iter().filter(|case| case.skipped.is_empty()).map(case);
    own.chain(suite.testsuite.into_iter().flat_map(cases)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn failures_errors_and_skips_are_told_apart_at_any_depth() {
        let xml = r#"<?xml version="1.0"?><testsuites><testsuite name="s"><properties/>
            <testcase classname="c" name="passes"><system-out>x</system-out></testcase>
            <testcase classname="c" name="fails"><failure message="short">a &lt; b</failure></testcase>
            <system-out/><testcase name="skipped"><skipped/></testcase>
            <testsuite><testcase name="errs"><error message="boom"/></testcase></testsuite>
            </testsuite></testsuites>"#;
        let read =
            Vec::from_iter(parse(xml).unwrap().into_iter().map(|case| format!("{} {:?}", case.name, case.failure)));
        assert_eq!(read, ["passes None", r#"fails Some("a < b")"#, r#"errs Some("boom")"#]);
        assert!(parse("<testsuite><testcase").is_err());
    }
}
