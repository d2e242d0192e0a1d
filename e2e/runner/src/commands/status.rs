//! `sandbox-e2e status`.

use std::time::SystemTime;

use anyhow::Result;
use sandbox_e2e_host::{status, ui};
use sandbox_e2e_lane::Config;
use sandbox_e2e_lane::overview::{Activity, Kept, LaneView, Overview, RunningTest};
use sandbox_harness_core::clients::environment::Environment;
use sandbox_harness_core::model::claim::until;
use sandbox_harness_core::util::deadline::brief;

#[derive(clap::Args)]
pub struct Arguments {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn main(Arguments { json }: Arguments) -> Result<u8> {
    let overview = Overview::read(&Config::read(Environment::default())?)?;
    if json {
        ui::result(serde_json::to_string_pretty(&overview)?);
        return Ok(status::CLEAN);
    }
    if overview.lanes.is_empty() {
        ui::result("no lane is up");
    }
    overview.lanes.iter().for_each(print_lane);
    if !overview.elsewhere.is_empty() {
        ui::result("on gateways that no lane is up for");
        print_activity(&overview.elsewhere);
    }
    Ok(status::CLEAN)
}

fn print_lane(lane: &LaneView) {
    let lifetime = match lane.idle {
        Some(idle) => format!("until it has gone unused for {} and nothing is kept", brief(idle)),
        None => "until its run ends".into(),
    };
    ui::result(format_args!("{} is up {lifetime}", lane.description));
    lane.problem.iter().for_each(|problem| print("problem", problem));
    lane.users.iter().for_each(|user| print("used by", user));
    print_activity(&lane.activity);
    lane.waiting.iter().for_each(|waiting| print("waiting", waiting));
}

fn print_activity(activity: &Activity) {
    for RunningTest { test, sandboxes, .. } in &activity.running {
        let sandboxes = if sandboxes.is_empty() { "no sandbox".into() } else { sandboxes.join(", ") };
        print("running", &format!("{test}, with {sandboxes}"));
    }
    activity.shared.iter().for_each(|name| print("shared", name));
    for Kept { kind, name, test, until: expires, .. } in &activity.kept {
        let time = match expires {
            None => " until you remove it".into(),
            Some(at) if *at < SystemTime::now() => " until the next sweep, as its time is up".into(),
            Some(_) => until(*expires),
        };
        print("kept", &format!("{kind} {name} (test {test}){time}"));
    }
}

fn print(label: &str, text: &str) {
    ui::result(format_args!("  {label:9}{text}"));
}
