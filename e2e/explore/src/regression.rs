//! A case as the source of an ordinary test, which fails for as long as the defect is there.

use std::time::Duration;

use sandbox_harness_core::attempt::lane_session::PASS_TIME;
use sandbox_harness_core::model::faults::{Fault, Point};
use sandbox_harness_core::model::timeline::Verb;

use crate::case::{Case, Step, Timing};
use crate::passes::Period;

#[derive(Clone, Copy)]
pub struct Options {
    pub settle: Duration,
    /// Whether a file can be written in the sandbox.
    pub has_sessions: bool,
    /// If the defect is that a call hangs: how long one may take.
    pub timeout: Option<Duration>,
}

pub fn source(id: &str, case: &Case, Options { settle, has_sessions, timeout }: Options) -> String {
    let call = |step: &Step| call(step, timeout);
    let mut body = vec!["let fixture = Fixture::start().await?;".to_owned()];
    let (set_up, rest) = case.steps.split_at(case.set_up_steps());
    let make = if set_up.is_empty() { "reserve()" } else { "sandbox().create()" };
    body.push(format!("let (faults, sandbox) = (fixture.faults(), fixture.{make}.await?);"));
    let write_file = || (has_sessions && case.risks_data()).then(|| "faults.write_file(&sandbox).await?;".to_owned());
    for step in set_up {
        body.extend(if step.call == Verb::Create { write_file() } else { Some(format!("{}.await?;", call(step))) });
    }
    let period = Period::of(settle);
    let longest = duration(period.longest());
    if let Some(window) = period.window_for(case) {
        body.push(format!("faults.await_pass({longest}).await?;"));
        body.extend(window.start().checked_sub(PASS_TIME).map(sleep));
    }
    for together in rest.chunk_by(|_, next| next.overlap.is_some() || next.meanwhile) {
        body.extend(together[0].pause.map(sleep));
        let placements = || together.iter().flat_map(|step| &step.faults);
        body.extend(placements().filter_map(|placed| {
            Some(format!("faults.place(&sandbox, {}, {}).await?;", fault(placed.fault), point(placed.at.as_ref()?)))
        }));
        let await_strike = format!("faults.await_strike(&sandbox, {longest}).await?;");
        let while_held = |step: String| {
            let inner = [await_strike.clone(), format!("{step}.await?;"), "faults.lift(&sandbox).await".into()];
            let join = format!("tokio::try_join!({}, async {{", call(&together[0]));
            [join].into_iter().chain(inner.map(|line| format!("    {line}"))).chain(["})?;".into()]).collect()
        };
        let last = &together[together.len() - 1];
        body.extend(match case.timing() {
            Some(Timing::InPass) => [vec![await_strike.clone()], calls(together, timeout)].concat(),
            Some(Timing::AcrossPass) => while_held(format!("faults.await_pass({longest})")),
            None if last.meanwhile => while_held(call(last)),
            None => calls(together, timeout),
        });
        body.extend(case.has_late_request().then(|| "faults.await_cluster(&sandbox).await?;".into()));
        for placed in placements().filter(|placed| placed.at.is_none()) {
            body.extend(write_file().filter(|_| together[0].call == Verb::Create));
            let step = match last.replica {
                _ if placed.fault == Fault::Evict => "evict(&sandbox)".into(),
                _ if placed.fault == Fault::CutSession => "cut_session(&sandbox)".into(),
                Some(replica) => format!("kill_replica({replica})"),
                None => "restart_gateway()".into(),
            };
            body.push(format!("faults.{step}.await?;"));
        }
    }
    body.push(format!("faults.assert_settles(&sandbox, {}).await?;", duration(settle)));
    body.push("fixture.finish().await".into());

    let body = body.join("\n    ");
    let faults = if body.contains("Point::") { "faults::{Fault, Point}, " } else { "" };
    let imports = format!("{{Fixture, {faults}timeline::Verb}}");
    let name = id.replace(['.', '-', '+'], "_");
    format!(
        "#[tokio::test]\nasync fn {name}() -> sandbox_harness::Result<()> {{\n    use sandbox_harness::{imports};\n    \
         use std::time::Duration;\n\n    {body}\n}}\n"
    )
}

fn calls(together: &[Step], timeout: Option<Duration>) -> Vec<String> {
    if let [alone] = together {
        return vec![format!("{}.await?;", call(alone, timeout))];
    }
    let (mut lines, mut offset) = (vec!["tokio::try_join!(".to_owned()], Duration::ZERO);
    for step in together {
        offset += step.overlap.unwrap_or_default();
        lines.push(format!(
            "    async {{ tokio::time::sleep({}).await; {}.await }},",
            duration(offset),
            call(step, timeout)
        ));
    }
    lines.push(")?;".into());
    lines
}

fn sleep(time: Duration) -> String {
    format!("tokio::time::sleep({}).await;", duration(time))
}

fn call(step: &Step, timeout: Option<Duration>) -> String {
    let method = step.replica.map_or("call(".into(), |replica| format!("call_on({replica}, "));
    let call = format!("faults.{method}&sandbox, Verb::{:?})", step.call);
    match timeout.map(duration) {
        Some(timeout) => {
            format!("async {{ tokio::time::timeout({timeout}, {call}).await.expect(\"the call hangs\") }}")
        }
        None => call,
    }
}

fn fault(fault: Fault) -> String {
    let debug = format!("Fault::{fault:?}");
    fault.hold().map_or(debug.clone(), |time| debug.replace(&format!("{time:?}"), &duration(time)))
}

/// A gateway that has been mended may no longer come to the point.
fn point(point: &Point) -> String {
    let mut nth = if point.position() > 1 { format!(".nth({})", point.position()) } else { String::new() };
    nth.extend(point.replica().map(|replica| format!(".of_replica({replica})")));
    let kind = if point.is_pass() { "pass" } else { "request" };
    match point.is_event() {
        true => format!("Point::event({:?}){nth}.if_reached()", point.resource()),
        false => format!("Point::{kind}({:?}, {:?}){nth}.if_reached()", point.verb(), point.resource()),
    }
}

fn duration(time: Duration) -> String {
    match time.subsec_millis() {
        0 => format!("Duration::from_secs({})", time.as_secs()),
        _ => format!("Duration::from_millis({})", time.as_millis()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::Points;
    use crate::replicas;

    fn source(id: &str, case: &Case, settle: Duration, has_sessions: bool) -> String {
        super::source(id, case, Options { settle, has_sessions, timeout: None })
    }

    /// The cluster tests run these, with the simulator's defects and without.
    #[test]
    fn faults_of_the_other_links_and_a_request_that_a_fix_removes_become_tests() {
        let (seconds, patch) = (Duration::from_secs, Point::request("patch", "sandboxes"));
        let options = Options { settle: seconds(6), has_sessions: false, timeout: None };
        let restart = Case::of(&[Verb::Create, Verb::Stop, Verb::Start]);
        let at_once = crate::plan::two_at_once(&Points([vec![], vec![patch.clone()], vec![], vec![]])).remove(1);
        let slow_cleanup = Point::request("delete", "pods");
        let sources = [
            ("ends-with-caller", Case::of(&[Verb::Create, Verb::Stop]).with(1, Fault::HangUp, Some(&patch)), None),
            ("lost-session-is-final", Case::of(&[Verb::Create]).with(0, Fault::CutSession, None), None),
            ("start-hangs", restart.clone(), Some(seconds(20))),
            ("slow-cleanup", restart.timed(Timing::InPass, Fault::Delay(seconds(28)), &slow_cleanup), None),
            ("two-at-once", at_once, None),
        ];
        let sources = sources.map(|(name, case, timeout)| super::source(name, &case, Options { timeout, ..options }));
        assert_eq!(sources.join("\n"), include_str!("../../runner/tests/subjects/links.rs.txt"));
    }

    /// The cluster tests compile that file and run it.
    #[test]
    fn the_source_is_that_of_a_test_that_runs() {
        let millis = Duration::from_millis;
        let mut case = Case::of(&[Verb::Create, Verb::Stop, Verb::Start])
            .with(1, Fault::LateWatch(millis(1000)), Some(&Point::event("sandboxes").nth(2)))
            .with(1, Fault::Delay(millis(300)), Some(&Point::request("patch", "sandboxes")));
        case.steps[2].overlap = Some(millis(100));
        let expected = include_str!("../../runner/tests/subjects/regression.rs.txt");
        assert_eq!(source(&case.id("agrees"), &case, millis(30_000), true), expected);
    }

    /// These too, with the simulator's safeguards and without.
    #[test]
    fn the_races_of_a_background_pass_become_tests() {
        let (patch, list) = (Point::request("patch", "sandboxes"), Point::pass("list", "sandboxes"));
        let (start, hold) = (Case::of(&[Verb::Create, Verb::Stop, Verb::Start]), Duration::from_secs(28));
        let sources = [
            ("stale-cleanup", start.clone().timed(Timing::InPass, Fault::LateReply(hold), &list)),
            ("early-fence", Case::of(&[Verb::Create]).timed(Timing::AcrossPass, Fault::Delay(hold), &patch)),
            ("poll-during-start", start.timed(Timing::AcrossPass, Fault::Delay(hold), &patch)),
        ];
        let sources = sources.map(|(name, case)| source(name, &case, Duration::from_secs(12), false));
        assert_eq!(sources.join("\n"), include_str!("../../runner/tests/subjects/passes.rs.txt"));
    }

    /// That file is compiled too.
    #[test]
    fn a_race_between_replicas_becomes_a_test() {
        let cases = replicas::cases(&Points::of_each_kind());
        let sources = ["stop+start.delay+replicas.", "create.kill-after+replicas."].map(|prefix| {
            let case = cases.iter().find(|case| case.id_prefix() == prefix).unwrap();
            source(&case.id("agrees"), case, Duration::from_secs(125), true)
        });
        assert_eq!(sources.join("\n"), include_str!("../../runner/tests/subjects/replicas.rs.txt"));
    }

    #[test]
    fn a_delayed_write_waits_for_a_pass_if_the_sandbox_exists() {
        let waits = |calls: &[Verb], verb| {
            let delay = Fault::Delay(Duration::from_secs(40));
            let case = Case::of(calls).with(calls.len() - 1, delay, Some(&Point::request(verb, "sandboxes")));
            let wait = "faults.await_pass(Duration::from_secs(60)).await?;\n    faults.place(";
            source("id", &case, Duration::from_secs(90), true).contains(wait)
        };
        assert!(waits(&[Verb::Create, Verb::Stop], "patch"));
        assert!(!waits(&[Verb::Create, Verb::Stop], "get") && !waits(&[Verb::Create], "create"));
    }
}
