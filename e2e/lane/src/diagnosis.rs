//! Explains a step that failed or is stuck: its cause, Pod status, warning events and the end of the logs.

use std::time::Duration;

use anyhow::{Result, anyhow};
use sandbox_harness_core::clients::kubernetes::{Outlook, Select};
use sandbox_harness_core::model::object::Kind;
use sandbox_harness_core::util::deadline::Deadline;

use sandbox_harness_core::model::upstream::chart::POD_NAMES;

use crate::DATABASE_POD;
use crate::helm::Helm;
use crate::unready;
use sandbox_e2e_host::interrupt::Interrupted;
use sandbox_e2e_host::tool::{Tool, last_lines};
use sandbox_e2e_host::ui;

pub const CONTROLLER_NAMESPACE: &str = "agent-sandbox-system";

const MOST_PODS: usize = 3;
const LOOK_INTERVAL: Duration = Duration::from_secs(3);

/// Runs `tool`, which waits for the Pods in Helm's namespace. If Kubernetes says that those will not come up,
/// it fails early, with that cause.
pub fn run_watching_pods(tool: Tool, helm: &Helm) -> Result<()> {
    let Helm { cluster, namespace, stuck_timeout: patience, .. } = helm;
    let (mut next_look, mut stuck) = (Deadline::after(LOOK_INTERVAL), None);
    let mut notice = Some(Deadline::after(*patience));
    let check = || {
        if !next_look.passed() {
            return Ok(());
        }
        if notice.take_if(|notice| notice.passed()).is_some() {
            unready::in_namespace(cluster, namespace)
                .iter()
                .for_each(|line| ui::say(format_args!("sandbox-e2e: still waiting: {line}")));
        }
        let worst = cluster.why_not_up(&pods_in(namespace)).into_iter().next();
        next_look = Deadline::after(LOOK_INTERVAL);
        let Some(cause) = worst.filter(|cause| cause.outlook != Outlook::MayMend) else {
            stuck = None;
            return Ok(());
        };
        let is_final = cause.outlook == Outlook::NeverMends || stuck.get_or_insert(Deadline::after(*patience)).passed();
        if is_final { Err(anyhow!("{cause}")) } else { Ok(()) }
    };
    tool.run_while(check).map(drop).map_err(|error| add(error, helm))
}

fn pods_in(namespace: &str) -> Select {
    match namespace {
        CONTROLLER_NAMESPACE => Select::within(namespace),
        _ => Select::within(namespace)
            .labelled(&format!("app.kubernetes.io/name in ({},{DATABASE_POD})", POD_NAMES.join(","))),
    }
}

/// `error`, followed by the state of Helm's namespace, which teardown is about to destroy.
pub fn add(error: anyhow::Error, helm: &Helm) -> anyhow::Error {
    if error.is::<Interrupted>() {
        return error;
    }
    let Helm { cluster, namespace, .. } = helm;
    // What cannot be read is shown with the reason, so that it is not taken for "nothing there".
    let kubectl = |arguments: &[&str]| {
        let output = helm.kubectl().args(arguments).run();
        last_lines(&output.unwrap_or_else(|error| error.to_string()))
    };
    let warnings = ["get", "events", "--field-selector=type=Warning", "--sort-by=.lastTimestamp"];
    let mut sections = vec![
        ("not ready".to_owned(), ui::indent(&unready::in_namespace(cluster, namespace).join("\n"))),
        ("Pods".to_owned(), kubectl(&["get", "pods"])),
        ("warnings".to_owned(), kubectl(&warnings)),
    ];
    // If this fails, the section on Pods says why.
    for pod in cluster.list(Kind::POD, &pods_in(namespace)).iter().flatten().take(MOST_PODS) {
        let log = kubectl(&["logs", &pod.name, "--all-containers", "--tail=15"]);
        sections.push((format!("the log of {}", pod.name), log));
    }
    sections.retain(|(_, text)| !text.is_empty());
    let sections: String =
        sections.iter().map(|(title, text)| format!("\n{title} in namespace {namespace}:\n  {text}")).collect();
    anyhow!("{error:#}{sections}")
}
