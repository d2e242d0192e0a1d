//! The fault explorer. It traces what the gateway asks of Kubernetes, places every fault at every
//! point of that, and reports the states that the gateway does not recover from.
//! `sandbox-e2e races` runs on it too, with no fault.

#![cfg_attr(not(test), warn(unused_crate_dependencies))]
#![expect(missing_docs, reason = "only `sandbox-e2e` uses this crate")]

mod batch;
mod case;
mod confirm;
mod finding;
mod hunt;
mod judge;
mod known;
mod mix;
mod only;
mod passes;
mod plan;
mod pool;
mod probe_set;
mod progress;
mod regression;
mod replicas;
mod scheduler;
mod search;
mod slots;
mod timeouts;
mod trace;
mod trial;
mod user_tests;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use sandbox_e2e_host::ui;
use sandbox_e2e_report::findings::{FORMAT, Findings, read_versioned};
use sandbox_harness_core::model::faults::Fault;
use sandbox_harness_core::model::invariants::Verdict;
use sandbox_harness_core::util::threads::lock;
use serde::{Deserialize, Serialize};

use self::case::{Case, InTest};
use self::known::Known;
use self::passes::Period;
use self::scheduler::Scheduler;
use self::search::LeftOut;
use self::timeouts::Timeouts;
use crate::probe_set::ProbeSet;

pub use self::hunt::Hunt;
pub use self::known::KnownFindings;
pub use self::only::Only;

/// A trial mostly waits, for the API server or for a Pod. More would only queue up in the controller.
const TRIALS_PER_CORE: usize = 4;
const MOST_TRIALS_AT_ONCE: usize = 24;

pub struct Options {
    pub task: Task,
    pub seed: u64,
    /// How long a wrong state has to last to be a finding.
    pub settle: Duration,
    pub known: KnownFindings,
    pub only: Only,
    /// The command that runs the user's own tests. Without one, the explorer makes the calls itself.
    pub command: Vec<OsString>,
    pub simulated: bool,
    /// The run's folder.
    pub folder: PathBuf,
}

impl Options {
    fn runs_tests(&self) -> bool {
        !self.command.is_empty() || matches!(&self.task, Task::Replay(replay) if replay.is_of_users_test())
    }
}

pub enum Task {
    /// Every single fault, and then mixes of faults for so long.
    Search(Option<Duration>),
    Replay(Replay),
    Hunt(Hunt),
}

/// The file that `--replay` takes.
#[derive(Serialize, Deserialize)]
pub struct Replay {
    format: u32,
    id: String,
    case: Case,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    test: Option<InTest>,
}

impl Replay {
    pub fn read(path: &Path) -> Result<Self> {
        let stored: serde_json::Value = read_versioned(path)?;
        let read = || {
            ensure!(stored.get("findings").is_none(), "it lists findings; give the file that one's `replay` names");
            let mut replay = Self::deserialize(&stored)?;
            replay.case.test.clone_from(&replay.test);
            let has_command = |test: &InTest| shlex::split(&test.command).is_some_and(|words| !words.is_empty());
            ensure!(replay.test.as_ref().is_none_or(has_command), "its test has no command");
            replay.case.check().map(|()| replay)
        };
        read().with_context(|| format!("could not read {}", path.display()))
    }

    /// Whether it replays the finding with this id.
    fn is_of(&self, id: &str) -> bool {
        self.id == id || self.id.rsplit_once('.').is_some_and(|(_, rule)| self.case.id(rule) == id)
    }

    pub fn is_of_users_test(&self) -> bool {
        self.test.is_some()
    }

    /// How many replicas it needs, if it names any.
    pub fn replicas(&self) -> Option<usize> {
        Some(self.case.replicas()).filter(|count| *count > 0).map(|count| count.max(2))
    }

    pub fn has_faults(&self) -> bool {
        self.case.has_faults()
    }
}

struct Explorer {
    options: Options,
    scheduler: Scheduler,
    findings: Mutex<Findings>,
    confirmations: confirm::Confirmations,
    left_out: Mutex<LeftOut>,
}

/// Explores the lane that this process runs on. `announce` gets the result as soon as there is one,
/// which may be minutes before the last sandbox has gone.
pub fn run(options: Options, announce: impl FnOnce(&Findings)) -> Result<Findings> {
    let explorer = Explorer {
        scheduler: scheduler(&options)?,
        findings: Mutex::new(Findings {
            format: FORMAT,
            simulated: options.simulated,
            seed: options.seed,
            ..Findings::default()
        }),
        confirmations: confirm::Confirmations::default(),
        left_out: Mutex::default(),
        options,
    };
    explorer.update(|_| ());
    // After the wait, the last call is repeated and watched once more.
    explorer.scheduler.progress.update(|counts| counts.confirmation = explorer.options.settle + explorer.first_look());
    let mut signals = sandbox_e2e_host::interrupt::stop_signals()?;
    let listening = signals.handle();
    std::thread::scope(|scope| {
        scope.spawn(|| signals.forever().for_each(|_| explorer.scheduler.probes.cancel()));
        scope.spawn(|| explorer.scheduler.progress.show());
        scopeguard::defer! {
            listening.close();
            explorer.scheduler.progress.end();
        }
        std::thread::scope(|trials| {
            let searched = match &explorer.options.task {
                Task::Search(_) if explorer.options.runs_tests() => explorer.search_tests(trials),
                Task::Search(mix_for) => explorer.search(trials, *mix_for),
                Task::Replay(replay) => explorer.replay(trials, &replay.case),
                Task::Hunt(hunt) => explorer.hunt(trials, *hunt),
            };
            trials.spawn(|| explorer.scheduler.close_pool());
            explorer.confirmations.await_all();
            explorer.scheduler.progress.end();
            explorer.complete(searched);
            announce(&lock(&explorer.findings));
            ui::say("sandbox-e2e: remove the last sandboxes; a gateway may take minutes to drop a stuck record");
        });
    });
    if let Err(error) = explorer.scheduler.probes.finish() {
        ui::error(&anyhow::anyhow!("{error}"));
        explorer.update(|findings| findings.errors.push(error.to_string()));
    }
    Ok(lock(&explorer.findings).clone())
}

fn scheduler(options: &Options) -> Result<Scheduler> {
    // A replay is asked for proof.
    let known = if matches!(options.task, Task::Search(_)) { options.known.clone() } else { KnownFindings::default() };
    let period = Period::of(options.settle);
    // A hunt disturbs no other test, so it shares the gateway with them.
    if let Task::Hunt(hunt) = options.task {
        let probes = ProbeSet::begin(format!("races with seed {}", options.seed))?;
        return Scheduler::new(probes, hunt.sandboxes, period, Timeouts::PATIENT, known);
    }
    let probes = ProbeSet::begin("explore".into())?;
    match options.runs_tests() {
        true => probes.stand_aside(),
        false => probes.be_alone()?,
    }
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let at_once = MOST_TRIALS_AT_ONCE.min(cores * TRIALS_PER_CORE);
    Scheduler::new(probes, at_once, period, Timeouts::untraced(options.settle), known)
}

impl Explorer {
    fn is_cancelled(&self) -> bool {
        self.scheduler.probes.is_cancelled()
    }

    fn replicas(&self) -> usize {
        self.scheduler.probes.settings().replicas.count()
    }

    /// How long a wrong state has to last to be worth the reruns and the full wait.
    fn first_look(&self) -> Duration {
        (self.options.settle / 6).max(Duration::from_secs(2)).min(self.options.settle)
    }

    /// Changes the findings and saves them, so that an interrupt or a kill loses none.
    fn update(&self, change: impl FnOnce(&mut Findings)) {
        let findings = &mut *lock(&self.findings);
        change(findings);
        self.scheduler.progress.update(|counts| counts.findings = findings.findings.len());
        if let Err(error) = findings.save(&self.options.folder).map_err(|error| ui::describe(&error))
            && !findings.errors.contains(&error)
        {
            findings.errors.push(error);
        }
    }

    /// After an interrupt every trial fails, and that says nothing.
    fn note_error(&self, case: &Case, error: &anyhow::Error) {
        if !self.is_cancelled() {
            let error = format!("could not judge `{}`: {}", case.describe().join("; "), ui::describe(error));
            self.update(|findings| findings.errors.push(error));
        }
    }

    fn complete(&self, searched: Result<()>) {
        let gap = match self.scheduler.probes.timeline().check(&[]) {
            Verdict::Inconclusive(why) => Some(format!("the timeline has a gap, which could hide a finding: {why}")),
            _ => None,
        };
        self.update(|findings| {
            findings.complete = searched.is_ok() && !self.is_cancelled();
            if !self.is_cancelled() {
                findings.errors.extend(searched.err().as_ref().map(ui::describe).into_iter().chain(gap));
            }
            if findings.complete && findings.cases == 0 && !findings.not_reached.is_empty() {
                findings.errors.push("no fault struck, so the search shows nothing".into());
            }
            // Only a whole search shows that something is absent.
            let has_left_tests_out = self.options.runs_tests() && !findings.notes.is_empty();
            if findings.complete && findings.errors.is_empty() && !has_left_tests_out {
                let all = || findings.findings.iter().chain(&findings.unconfirmed);
                let is_gone = |known: &&Known| !known.is_race && !all().any(|found| known.is(&found.id, &found.state));
                let gone = self.options.known.iter().filter(|known| self.has_looked_for(known)).filter(is_gone);
                findings.no_longer_occur = gone.map(|known| known.id.clone()).collect();
            }
        });
    }

    fn has_looked_for(&self, known: &Known) -> bool {
        let is_other_replay = matches!(&self.options.task, Task::Replay(replay) if !replay.is_of(&known.id));
        let lacks_replicas = known.id.contains("replicas") && self.replicas() == 1;
        let lacks_sessions = known.id.contains(Fault::CutSession.name()) && lock(&self.left_out).cut_session;
        known.is_of_users_test == self.options.runs_tests()
            && self.options.only.selects(&known.id)
            && !(is_other_replay || lacks_replicas || lacks_sessions)
    }
}
