//! A case as the source of an ordinary test, which fails for as long as the defect is there.

use std::time::Duration;

use sandbox_harness::faults::{Fault, Point};
use sandbox_harness::timeline::Verb;

use super::case::{Case, Step};
use super::plan::longest_period;

pub fn source(id: &str, case: &Case, settle: Duration) -> String {
    let mut body = vec!["let fixture = Fixture::start().await?;".to_owned()];
    let (set_up, rest) = case.steps.split_at(case.set_up_steps());
    let make = if set_up.is_empty() { "reserve()" } else { "sandbox().create()" };
    body.push(format!("let (faults, sandbox) = (fixture.faults(), fixture.{make}.await?);"));
    let write_file = || case.risks_data().then(|| "faults.write_file(&sandbox).await?;".to_owned());
    for step in set_up {
        body.extend(if step.call == Verb::Create { write_file() } else { Some(format!("{}.await?;", call(step))) });
    }
    if case.races_resync() {
        body.push(format!("faults.await_resync(&sandbox, {}).await?;", duration(longest_period(settle))));
    }
    for together in rest.chunk_by(|_, next| next.overlap.is_some()) {
        body.extend(together[0].pause.map(|time| format!("tokio::time::sleep({}).await;", duration(time))));
        let placements = || together.iter().flat_map(|step| &step.faults);
        body.extend(placements().filter_map(|placed| {
            Some(format!("faults.place(&sandbox, {}, {}).await?;", fault(placed.fault), point(placed.at.as_ref()?)))
        }));
        body.extend(calls(together));
        for placed in placements().filter(|placed| placed.at.is_none()) {
            body.extend(write_file().filter(|_| together[0].call == Verb::Create));
            let step = if placed.fault == Fault::Evict { "evict(&sandbox)" } else { "restart_gateway()" };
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

fn calls(together: &[Step]) -> Vec<String> {
    if let [alone] = together {
        return vec![format!("{}.await?;", call(alone))];
    }
    let (mut lines, mut offset) = (vec!["tokio::try_join!(".to_owned()], Duration::ZERO);
    for step in together {
        offset += step.overlap.unwrap_or_default();
        lines.push(format!("    async {{ tokio::time::sleep({}).await; {}.await }},", duration(offset), call(step)));
    }
    lines.push(")?;".into());
    lines
}

fn call(step: &Step) -> String {
    format!("faults.call(&sandbox, Verb::{:?})", step.call)
}

fn fault(fault: Fault) -> String {
    match fault {
        Fault::Delay(time) => format!("Fault::Delay({})", duration(time)),
        Fault::LateWatch(time) => format!("Fault::LateWatch({})", duration(time)),
        plain => format!("Fault::{plain:?}"),
    }
}

fn point(point: &Point) -> String {
    let nth = if point.position() > 1 { format!(".nth({})", point.position()) } else { String::new() };
    match point.is_event() {
        true => format!("Point::event({:?}){nth}", point.resource()),
        false => format!("Point::request({:?}, {:?}){nth}", point.verb(), point.resource()),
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

    /// The cluster tests compile that file and run it.
    #[test]
    fn the_source_is_that_of_a_test_that_runs() {
        let millis = Duration::from_millis;
        let mut case = Case::of(&[Verb::Create, Verb::Stop, Verb::Start])
            .with(1, Fault::LateWatch(millis(1000)), Some(&Point::event("sandboxes").nth(2)))
            .with(1, Fault::Delay(millis(300)), Some(&Point::request("patch", "sandboxes")));
        case.steps[2].overlap = Some(millis(100));
        let expected = include_str!("../../tests/subjects/regression.rs.txt");
        assert_eq!(source(&case.id("agrees"), &case, millis(30_000)), expected);
    }

    #[test]
    fn a_delayed_write_waits_for_a_resync_if_the_sandbox_exists() {
        let waits = |calls: &[Verb], verb| {
            let delay = Fault::Delay(Duration::from_secs(40));
            let case = Case::of(calls).with(calls.len() - 1, delay, Some(&Point::request(verb, "sandboxes")));
            let wait = "faults.await_resync(&sandbox, Duration::from_secs(60)).await?;\n    faults.place(";
            source("id", &case, Duration::from_secs(90)).contains(wait)
        };
        assert!(waits(&[Verb::Create, Verb::Stop], "patch"));
        assert!(!waits(&[Verb::Create, Verb::Stop], "get") && !waits(&[Verb::Create], "create"));
    }
}
