//! `sandbox-e2e report`, on stored folders.

mod stored_run;

use std::fs;
use std::process::Command;

use anyhow::Result;
use stored_run::{copy, report, stress};

#[test]
fn format_1_opens_whole() -> Result<()> {
    let run = copy()?;
    assert!(report(run.path())?.status.success());

    let stored = fs::read_to_string(run.path().join("tests/race-a1/timeline.jsonl"))?;
    let (_, timeline) = sandbox_harness_core::store::run_folder::read_timeline(&run.path().join("tests/race-a1"))?;
    assert_eq!(timeline.events().len(), stored.lines().count() - 1);

    let page = fs::read_to_string(run.path().join("report.html"))?;
    for text in [
        "failed: 2 of 3 tests did not pass, and 1 leak was found",
        "4 created, 2 removed (1 rescued after the gateway lost them), 1 kept, 1 leaked; peak 3 alive at once",
        "could not delete cluster",
        "secrets were not audited",
        "db (test a)",
        "e2e-zzzzzz-aaaaaaaa",
        "gateway:1",
        "<span>my-own-rule</span>",
        "<span>no-fall-back</span>",
        "The timeline has a gap",
        "from the log",
        "sandbox-e2e run --lane kind -- cargo nextest run",
    ] {
        assert!(page.contains(text), "{text}");
    }
    Ok(())
}

#[test]
fn findings_lead_the_page_and_only_new_ones_fail() -> Result<()> {
    let run = copy()?;
    fs::write(run.path().join("findings.json"), include_str!("formats/findings-1.json"))?;
    assert!(report(run.path())?.status.success());

    let [page, junit, step] =
        ["report.html", "junit.xml", "step.md"].map(|name| fs::read_to_string(run.path().join(name)).unwrap());
    let in_order = [
        "2 findings (1 known) in 61 cases",
        "not confirmed, as it showed in 1 of 3 reruns: stop.refuse.agrees",
        "no longer occurs: delete.conflict.agrees",
        "class=\"legend\"",
        "the delete fails, and the record stays Deleting.",
        "Pod Running, unchanged for 2m 5s; repeating the delete does not mend it",
        "<span>delete lost</span>",
        "<span>kill-before</span>",
        "a line of the log",
        "async fn delete_kill_before_settles",
        "A known one.",
        "<h2>Verdicts</h2>",
    ];
    let positions = in_order.map(|text| page.find(text).unwrap_or_else(|| panic!("{text}")));
    assert!(positions.is_sorted(), "{positions:?}");

    let case = regex_lite::Regex::new(r#"<testcase name="(\w+\.[\w.-]+)"[^>]*>\s*(?:<(failure|skipped))?"#)?;
    let cases = case
        .captures_iter(&junit)
        .map(|found| format!("{} {}", &found[1], found.get(2).map_or("passed", |tag| tag.as_str())));
    let expected =
        ["create.lose-reply.agrees skipped", "delete.kill-before.settles failure", "delete.conflict.agrees passed"];
    assert_eq!(cases.collect::<Vec<_>>(), expected);
    assert!(step.contains("new: <code>delete.kill-before.settles</code>"));
    assert!([page, junit, step].iter().all(|text| !text.contains("<img id=injected")));
    Ok(())
}

#[test]
fn users_text_stays_text() -> Result<()> {
    let run = copy()?;
    report(run.path())?;
    let tag = regex_lite::Regex::new("<[a-z0-9]+ id=injected")?;
    for name in ["report.html", "junit.xml", "step.md"] {
        let text = fs::read_to_string(run.path().join(name))?;
        assert!(text.contains("id=injected") && !tag.is_match(&text), "{name}");
    }
    assert!(!fs::read_to_string(run.path().join("junit.xml"))?.contains(['\0', '\x1b']), "XML has no such characters");
    assert!(!fs::read_to_string(run.path().join("step.md"))?.contains("\n# "), "Markdown would make that a heading");
    Ok(())
}

#[test]
fn the_folder_of_a_killed_run_still_renders() -> Result<()> {
    let run = copy()?;
    fs::write(run.path().join("summary.json"), r#"{"format": 1, "ru"#)?;
    assert!(report(run.path())?.status.success());

    let page = fs::read_to_string(run.path().join("report.html"))?;
    for text in ["did not record its end", "3 run, 1 passed, 2 failed", "Its last call never returned", "torn-a4"] {
        assert!(page.contains(text), "{text}");
    }
    Ok(())
}

const ORDER: &str = "after `start` is called, the new Pod is deleted before any `stop` or `delete`";

#[test]
fn attempts_at_one_test_are_one_entry_whatever_their_number() -> Result<()> {
    let (few, many) = (tempfile::tempdir()?, tempfile::tempdir()?);
    stress::write(few.path(), "aaaaaa", "kind", 32, 10)?;
    stress::write(many.path(), "aaaaaa", "kind", 160, 10)?;
    let said = String::from_utf8(report(few.path())?.stderr)?.replace(&*few.path().to_string_lossy(), "RUN");
    insta::assert_snapshot!(said.trim(), @r"
    flaky: restarts<b id=injected> failed 3 of 32 attempts
      3 failures
        sandbox NAME lost Pod [ID] after TIME <u id=injected>
        differs:  after `start` is called, the new Pod is deleted before any `stop` or `delete` (3 of 3 failing, 0 of 29 passing)
        evidence: RUN/tests/restarts-aaaaaa-00000009
      rerun:    sandbox-e2e run --lane kind -- /aaaaaa/deps/suite-000000c1f1001e41 --exact restarts
    ");
    assert!(fs::read_to_string(few.path().join("step.md"))?.contains(ORDER));

    assert!(String::from_utf8(report(many.path())?.stderr)?.contains("(16 of 16 failing, 0 of 144 passing)"));
    let [few, many] = [few, many].map(|run| fs::read_to_string(run.path().join("report.html")).unwrap());
    let drawn = |page: &str| page.matches(r#"<details class="attempt""#).count();
    assert_eq!((drawn(&few), drawn(&many)), (6, 6));
    Ok(())
}

#[test]
fn several_runs_are_compared_by_lane_and_none_counts_twice() -> Result<()> {
    let folder = tempfile::tempdir()?;
    // No night by itself has enough failures.
    let nights = ["night1", "night2", "night3"];
    nights.iter().try_for_each(|run| stress::write(&folder.path().join(run), run, "kind", 11, 10))?;
    stress::write(&folder.path().join("other"), "bbbbbb", "openshift", 9, 10)?;
    let report = |more: &str| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_sandbox-e2e"));
        command.current_dir(&folder).env("GITHUB_STEP_SUMMARY", "step.md");
        command.arg("report").args(nights).args(["other", more]).output()
    };
    let refused = report("nowhere")?;
    assert!(refused.status.code() == Some(2) && String::from_utf8(refused.stderr)?.contains("nowhere is not a run's"));

    let output = report("./night1")?;
    let [said, page, step] = [
        String::from_utf8(output.stderr)?,
        fs::read_to_string(String::from_utf8(output.stdout)?.trim())?,
        fs::read_to_string(folder.path().join("step.md"))?,
    ];
    assert!(
        said.contains(ORDER) && ![&page, &step].iter().any(|text| text.contains("<b id=") || text.contains("<u id="))
    );
    for text in [said, page, step] {
        for expected in [
            "1 of 1 test failed at least once, 1 flaky",
            "failed 3 of 33 attempts on lane kind",
            "(3 of 3 failing, 0 of 30 passing)",
            "passed 9 of 9 attempts on lane openshift",
        ] {
            assert!(text.contains(expected), "{expected}:\n{text}");
        }
    }
    Ok(())
}

#[test]
fn another_folder_or_a_later_format_is_refused() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let refusal = || {
        let output = report(folder.path())?;
        assert_eq!(output.status.code(), Some(2));
        anyhow::Ok(String::from_utf8(output.stderr)?)
    };
    assert!(refusal()?.contains("is not a run's folder"));
    fs::write(folder.path().join("summary.json"), r#"{"format": 2, "status": {"changed": "shape"}}"#)?;
    assert!(refusal()?.contains("has format 2, which needs a later sandbox-e2e"));
    Ok(())
}
