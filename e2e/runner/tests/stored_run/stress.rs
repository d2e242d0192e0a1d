//! A made-up run folder in which one test ran many times. The tests and the benchmark share it.

use std::fs;
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use serde_json::{Value, json};

/// The test's name, which has markup.
pub const TEST: &str = "restarts<b id=injected>";

/// In every `period`th attempt, the Pod that a start has made is deleted.
pub fn write(folder: &Path, run: &str, lane: &str, attempts: usize, period: usize) -> Result<()> {
    write_named(folder, run, lane, attempts, period, |_| TEST.into())
}

/// Like [`write`], with each attempt at the test that `name` gives for its number.
pub fn write_named(
    folder: &Path,
    run: &str,
    lane: &str,
    attempts: usize,
    period: usize,
    name: impl Fn(usize) -> String,
) -> Result<()> {
    let mut rng = fastrand::Rng::with_seed(run.bytes().map(u64::from).sum());
    for number in 0..attempts {
        let (id, fails) = (format!("{run}-{number:08}"), number % period == period - 1);
        let mut at = SystemTime::UNIX_EPOCH + Duration::from_secs(1_800_000_000 + 2 * number as u64);
        let time = |at| humantime::format_rfc3339_millis(at).to_string();
        let program = format!("/{run}/deps/suite-{:016x}", run.bytes().map(u64::from).product::<u64>());
        let header = json!({
            "format": 1, "test": name(number), "rerun": format!("{program} --exact restarts"), "program": program, "began": time(at),
            // Process ids come round again.
            "listed_as": name(number), "process": 1 + number % 7, "process_mark": id,
        });
        let (sandbox, mut lines) = (format!("e2e-{id}"), header.to_string());
        for mut event in events(&sandbox, fails, &mut rng) {
            at += Duration::from_millis(rng.u64(1..30));
            (event["at"], event["asked"]) = (time(at).into(), time(at).into());
            event["sandbox"] = json!((event["event"] != "ended").then_some(&sandbox));
            lines += &format!("\n{event}");
        }
        let attempt = folder.join("tests").join(format!("restarts-{id}"));
        fs::create_dir_all(&attempt)?;
        fs::write(attempt.join("timeline.jsonl"), lines)?;
        if fails {
            fs::write(attempt.join("calls.log"), "a line of a call's output\n".repeat(400))?;
        }
    }
    Ok(fs::write(
        folder.join("summary.json"),
        json!({ "format": 1, "run": run, "lane": lane, "status": 1 }).to_string(),
    )?)
}

fn events(sandbox: &str, fails: bool, rng: &mut fastrand::Rng) -> Vec<Value> {
    let (mut calls, uids) = (0.., [(); 2].map(|()| format!("{:08x}", rng.u32(..))));
    let mut call = |verb: &str, meanwhile: Vec<Value>| {
        let (call, command) = (calls.next(), format!("openshell sandbox {verb} {sandbox} <i id=injected>"));
        let called = json!({ "event": "called", "call": call, "verb": verb, "command": command });
        [vec![called], meanwhile, vec![json!({ "event": "returned", "call": call, "verb": verb, "status": 0 })]]
            .concat()
    };
    let pod = |which: usize, life: &str, detail: &str| json!({ "event": "pod", "name": sandbox, "uid": uids[which], "life": life, "finished": false, "detail": detail });
    let resource = |life: &str, suspended: bool, ready: bool| json!({ "event": "resource", "uid": "u", "life": life, "suspended": suspended, "ready": ready, "detail": "" });
    let phase = |phase: &str| vec![json!({ "event": "phase", "phase": phase })];
    // The two watches overtake each other, with no bearing on the outcome.
    let mut coming_up = |which| {
        let mut events = vec![resource("present", false, false), pod(which, "present", "Pending")];
        events.extend([pod(which, "present", "Running"), resource("present", false, true)]);
        events.chunks_mut(2).for_each(|pair| rng.shuffle(pair));
        events
    };
    let message = format!("sandbox {sandbox} lost Pod [{}] after {}ms <u id=injected>", uids[1], uids[1].as_bytes()[0]);
    let (outcome, message) = if fails { ("failed", Some(message)) } else { ("passed", None) };
    [
        call("create", coming_up(0)),
        call("get", phase("Ready")),
        call(
            "stop",
            vec![resource("present", true, false), pod(0, "terminating", "Running"), pod(0, "gone", "Running")],
        ),
        call("get", phase("Stopped")),
        call("start", coming_up(1)),
        call("get", phase("Ready")),
        call("exec", Vec::from_iter(fails.then(|| pod(1, "gone", "Running")))),
        call(
            "delete",
            [Some(resource("gone", false, false)), (!fails).then(|| pod(1, "gone", "Running"))]
                .into_iter()
                .flatten()
                .collect(),
        ),
        call("get", Vec::new()),
        vec![
            json!({ "event": "removed", "rescued": false }),
            json!({ "event": "ended", "outcome": outcome, "message": message }),
        ],
    ]
    .concat()
}
