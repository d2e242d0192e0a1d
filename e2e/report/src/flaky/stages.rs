//! An attempt's timeline in words that have no names, ids or times, so that attempts can be compared.

use std::collections::{HashMap, HashSet};
use std::time::SystemTime;

use sandbox_harness_core::model::timeline::{Event, Life, Verb, What};
use sandbox_harness_core::store::run_folder::printed::Printed;

use super::output;
use crate::attempt::Attempt;
use crate::cause::generalise;

const LONGEST_COMMAND: usize = 80;
const IS_CALLED: &str = " is called";

/// What happened to one sandbox from a create, stop, start or delete until the next. Stages are not numbered, so a
/// race looks the same in whichever round of a loop it strikes.
pub struct Stage<'a> {
    /// The attempt's folder that has it.
    pub part: &'a Attempt,
    pub sandbox: Option<&'a str>,
    /// [`Verb::Other`] for what comes before any of the four calls, or concerns no sandbox.
    pub call: Verb,
    pub from: SystemTime,
    pub until: SystemTime,
    /// A step that is repeated counts once. The last is the call that begins the next stage.
    pub steps: Vec<Step>,
    pub outputs: Vec<CallOutput>,
}

/// What one of a stage's calls printed.
pub struct CallOutput {
    /// The step with which the call began.
    pub call: Step,
    /// Clauses such as "`exec agent` prints `rate limited`".
    pub clauses: Vec<String>,
}

#[derive(Clone)]
pub struct Step {
    pub at: SystemTime,
    pub kind: Kind,
    /// A clause, such as "the new Pod is deleted".
    pub text: String,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Kind {
    /// The test made a call, or that returned.
    Call,
    /// A call's status was not 0.
    Exit,
    /// The test or the harness asked for the phase.
    Phase,
    /// It would have happened whether or not the test looked.
    Cluster,
    /// A call printed something.
    Output,
}

/// The stages of one folder. Those of a failed attempt leave out what only shows that it failed: the status of its
/// last call, and the removal of its sandboxes, unless that went wrong itself.
pub fn of<'a>(part: &'a Attempt, printed: &Printed) -> Vec<Stage<'a>> {
    let (events, histories) = (part.timeline.events(), part.timeline.by_sandbox());
    let is_tests_own = |event: &&Event| {
        event.sandbox.is_some()
            && matches!(event.what, What::Called { verb, .. } if !matches!(verb, Verb::Get | Verb::Delete))
    };
    let last_call = events.iter().rfind(is_tests_own).map_or(part.header.began, |event| event.at);

    let general = events.iter().filter(|event| event.sandbox.is_none() && event.at <= last_call);
    let mut all = divide(part, &Vec::from_iter(general), printed);
    for history in histories.values() {
        let mut stages = divide(part, history, printed);
        let went_wrong = |event: &&Event| matches!(event.what, What::Leaked { .. } | What::Removed { rescued: true });
        if part.verdict.is_failure() && !history.iter().any(went_wrong) {
            while stages.pop_if(|stage| stage.call == Verb::Delete && stage.from > last_call).is_some() {
                stages.last_mut().and_then(|stage| stage.steps.pop_if(|step| step.at == stage.until));
            }
            for stage in &mut stages {
                stage.steps.retain(|step| step.kind != Kind::Exit || step.at < last_call);
            }
        }
        all.extend(stages);
    }
    all
}

fn divide<'a>(part: &'a Attempt, history: &[&'a Event], printed: &Printed) -> Vec<Stage<'a>> {
    let (mut stages, mut narrator) = (Vec::<Stage>::new(), Narrator::default());
    for event in history {
        let steps = narrator.tell(event).into_iter().map(|(kind, text)| Step { at: event.at, kind, text });
        let steps = Vec::from_iter(steps);
        let output = output_of(event, steps.first(), printed);
        let begins = match event.what {
            What::Called { verb, .. } if is_lifecycle(verb) => Some(verb),
            _ => stages.is_empty().then_some(Verb::Other),
        };
        if let Some(call) = begins {
            if let Some(ending) = stages.last_mut() {
                ending.until = event.at;
                ending.steps.extend(steps.iter().cloned());
            }
            narrator.new_pods.clear();
            let (sandbox, from, until) = (event.sandbox.as_deref(), event.at, part.last_event());
            stages.push(Stage { part, sandbox, call, from, until, steps, outputs: Vec::from_iter(output) });
        } else if let Some(stage) = stages.last_mut() {
            stage.steps.extend(steps);
            stage.outputs.extend(output);
        }
    }
    for stage in &mut stages {
        let mut seen = HashSet::new();
        stage.steps.retain(|step| seen.insert(step.text.clone()));
    }
    stages
}

/// If `event` is a call that was told as `step`, this is what it printed.
fn output_of(event: &Event, step: Option<&Step>, printed: &Printed) -> Option<CallOutput> {
    let What::Called { call, verb, .. } = &event.what else { return None };
    let (step, lines) = (step?, printed.get(call).filter(|_| !is_lifecycle(*verb))?);
    let name = step.text.strip_suffix(IS_CALLED)?;
    let phrases = output::phrases(lines, event.sandbox.as_deref());
    Some(CallOutput {
        call: step.clone(),
        clauses: phrases.iter().map(|phrase| format!("{name} prints {phrase}")).collect(),
    })
}

fn is_lifecycle(verb: Verb) -> bool {
    matches!(verb, Verb::Create | Verb::Stop | Verb::Start | Verb::Delete)
}

/// Puts one sandbox's events into words, each by what it changes.
#[derive(Default)]
struct Narrator<'a> {
    calls: HashMap<u64, String>,
    pods: HashSet<&'a str>,
    /// Those first seen in this stage. A late event of an earlier Pod is no news.
    new_pods: HashSet<&'a str>,
    suspended: bool,
    ready: bool,
}

impl<'a> Narrator<'a> {
    fn tell(&mut self, event: &'a Event) -> Vec<(Kind, String)> {
        let clauses = match &event.what {
            What::Called { verb: Verb::Get, .. } => Vec::new(),
            What::Called { call, verb, command } => {
                let words =
                    || generalise(command.split_once(' ').unwrap_or_default().1, event.sandbox.as_deref().as_slice());
                let name = if is_lifecycle(*verb) { verb.to_string() } else { words() };
                let name =
                    name.trim_start_matches("sandbox ").replace(" --name NAME --no-tty --", "").replace('`', "'");
                let name = format!("`{}`", &name[..name.floor_char_boundary(LONGEST_COMMAND)]);
                return vec![(Kind::Call, format!("{}{IS_CALLED}", self.calls.entry(*call).or_insert(name)))];
            }
            // A call is killed when its test gives up, so that is no step.
            What::Returned { call, status: Some(status), .. } if let Some(name) = self.calls.remove(call) => {
                let exit = (*status != 0).then(|| (Kind::Exit, format!("{name} exits with status {status}")));
                return [(Kind::Call, format!("{name} returns"))].into_iter().chain(exit).collect();
            }
            What::Phase { .. } => return vec![(Kind::Phase, event.what.to_string())],
            What::Resource { life: Life::Present, suspended, ready, .. } => {
                let changes = [
                    (&mut self.suspended, *suspended, ["is resumed", "is suspended"]),
                    (&mut self.ready, *ready, ["stops being ready", "becomes ready"]),
                ];
                let changes = changes.into_iter().filter_map(|(was, is, words)| {
                    (std::mem::replace(was, is) != is).then(|| format!("the Sandbox {}", words[usize::from(is)]))
                });
                changes.collect()
            }
            What::Resource { life, .. } => ending("the Sandbox", *life),
            What::Pod { name, uid, life, detail, .. } => {
                self.new_pods.extend(self.pods.insert(uid).then_some(uid.as_str()));
                let age = if self.new_pods.contains(uid.as_str()) { "new" } else { "earlier" };
                let pod = format!("the {age} {}Pod", if name.contains("supervisor") { "supervisor " } else { "" });
                if *life == Life::Present { vec![format!("{pod} is `{detail}`")] } else { ending(&pod, *life) }
            }
            What::SuspendAttempt { status, .. } => vec![format!("a request to suspend the Sandbox gets {status}")],
            What::Request { verb, resource, status, .. } => {
                let answer = status.map_or("is lost".into(), |status| format!("gets {status}"));
                vec![format!("the gateway's `{verb} {resource}` {answer}")]
            }
            What::Fault { fault, .. } => vec![format!("the fault `{fault}` strikes")],
            What::Gap { .. } => vec!["a watch of the harness fails".into()],
            _ => Vec::new(),
        };
        clauses.into_iter().map(|text| (Kind::Cluster, text)).collect()
    }
}

/// An object that is deleted with no grace period is never seen terminating.
fn ending(object: &str, life: Life) -> Vec<String> {
    [format!("{object} is deleted")]
        .into_iter()
        .chain((life == Life::Gone).then(|| format!("{object} is gone")))
        .collect()
}
