//! The report in headless Chromium: `scripts/mise run test:browser`.

mod stored_run;

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use sandbox_harness_core::util::deadline::Deadline;
use sandbox_harness_core::util::process::Process;
use serde_json::{Value, json};

/// Reads the page as a user sees it, clicks the marked swimlane, and prints what it found.
const PROBE: &str = r#"<script>
const lane = document.querySelector(".lane.marked"), box = (node) => node.getBoundingClientRect();
const log = [...lane.querySelectorAll("pre")].find((pre) => pre.textContent.includes("from the log"));
const mark = [...lane.querySelectorAll(".mark")].find((mark) => mark.textContent == "no-fall-back");
const tracks = box(lane.querySelector(".tracks")), hiddenAtFirst = !log.checkVisibility();
lane.querySelector("summary").click();
// A label is either inside its box or wholly below it, where it is hidden.
const labels = [...lane.querySelectorAll(".label > span")].filter((text) => box(text).top < box(text.parentNode).bottom);
const clipped = labels.filter((text) => box(text).right > box(text.parentNode).right + 0.5).length;
document.body.textContent = JSON.stringify({
  injected: document.querySelectorAll("[id=injected]").length,
  title: document.title,
  name: document.querySelector("[href='#attempt-1']").textContent.startsWith("<img id=injected"),
  verdictsFirst: box(document.querySelector("[id=verdicts]")).top < box(document.querySelector(".plot")).top,
  markAtPercent: Math.round(100 * (box(mark).left - tracks.left) / tracks.width),
  labelsAreWhole: labels.length > 0 && clipped == 0,
  oneClick: hiddenAtFirst && log.checkVisibility(),
  requests: performance.getEntriesByType("resource").length,
});
</script>"#;

/// Measures the two swimlanes of the first difference.
const PROBE_OF_DIFFERENCE: &str = r#"<script>
const lanes = [...document.querySelectorAll(".difference .tracks")], box = (node) => node.getBoundingClientRect();
const percent = (lane, node) => Math.round(100 * (box(node).left - box(lane).left) / box(lane).width);
const exec = (lane) => [...lane.querySelectorAll(".bar")].find((bar) => bar.title.includes("exec"));
document.body.textContent = JSON.stringify({
  injected: document.querySelectorAll("[id=injected]").length,
  shown: lanes.filter((lane) => lane.checkVisibility()).length,
  execAtPercent: lanes.map((lane) => percent(lane, exec(lane))),
  marks: lanes.map((lane) => [...lane.querySelectorAll(".mark")].map((mark) => mark.textContent)),
});
</script>"#;

/// Clicks the bar of a command.
const PROBE_OF_CALL: &str = r#"<script>
const link = document.querySelector("a.label"), call = document.querySelector(link.getAttribute("href"));
const hiddenAtFirst = !call.querySelector("pre").checkVisibility();
link.click();
document.body.textContent = JSON.stringify({
  oneClick: hiddenAtFirst && call.querySelector("pre").checkVisibility(),
  fits: document.documentElement.scrollWidth <= innerWidth,
});
</script>"#;

/// Writes the report of `run`, and returns what `probe` finds in it.
fn open(run: &Path, probe: &str) -> Result<Value> {
    stored_run::report(run)?;
    // Without its policy the page would run any script that escaping had let through, and runs the probe.
    let page = fs::read_to_string(run.join("report.html"))?.replace("Content-Security-Policy", "Switched-Off");
    fs::write(run.join("probed.html"), page + probe)?;

    let browser =
        ["chromium", "chromium-browser", "google-chrome"].into_iter().find_map(|name| which::which(name).ok());
    let mut command = Command::new(browser.context("this test needs Chromium on PATH")?);
    command.args([
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
    ]);
    command.args(["--disable-component-update", "--disable-sync", "--dump-dom"]);
    command.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
    command.arg(format!("--user-data-dir={}", run.join("profile").display()));
    command.arg(format!("file://{}", run.join("probed.html").display())).stdin(Stdio::null());
    let mut process = Process::spawn(command)?;
    process.wait(Deadline::after(Duration::from_secs(120)), || false)?.context("Chromium did not end")?;

    let output = process.output()?;
    let body = output.stdout().split_once("<body>").and_then(|(_, rest)| rest.split_once("</body>"));
    Ok(serde_json::from_str(body.with_context(|| format!("{output:?}"))?.0)?)
}

#[test]
fn markup_stays_text_and_evidence_is_one_click_away() -> Result<()> {
    let found = open(stored_run::copy()?.path(), PROBE)?;
    let expected = json!({
        "injected": 0,
        "title": "Run 4k2p9x failed: 2 of 3 tests did not pass, and 1 leak was found",
        "name": true,
        "verdictsFirst": true,
        "markAtPercent": 78, // 7 s into an attempt of 9 s.
        "labelsAreWhole": true,
        "oneClick": true,
        "requests": 0,
    });
    assert_eq!(found, expected);
    Ok(())
}

#[test]
fn a_failing_and_a_passing_attempt_line_up_at_their_last_common_step() -> Result<()> {
    let run = tempfile::tempdir()?;
    stored_run::stress::write(run.path(), "aaaaaa", "kind", 32, 10)?;
    let expected =
        json!({ "injected": 0, "shown": 2, "execAtPercent": [50, 50], "marks": [["the new Pod is deleted"], []] });
    assert_eq!(open(run.path(), PROBE_OF_DIFFERENCE)?, expected);
    Ok(())
}

#[test]
fn a_calls_output_is_one_click_from_its_bar() -> Result<()> {
    let run = tempfile::tempdir()?;
    stored_run::stress::write(run.path(), "aaaaaa", "kind", 1, 1)?;
    assert_eq!(open(run.path(), PROBE_OF_CALL)?, json!({ "oneClick": true, "fits": true }));
    Ok(())
}
