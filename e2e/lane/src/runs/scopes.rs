//! The tests of a run that are running now: which one a call belongs to, and when each has ended.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result};
use sandbox_harness_core::attempt::proxied::{Description, ProxiedRun, ScopeKind, TestScope};
use sandbox_harness_core::model::timeline::Outcome;
use sandbox_harness_core::util::process::ancestors::has_ended;
use sandbox_harness_core::util::threads::lock;
use serde::{Deserialize, Serialize};

use super::processes::{Process, file_name};
use super::room::{Holder, Room};
use super::{RunRequest, callers};

const LOOK_INTERVAL: Duration = Duration::from_millis(25);

/// What a test runner says about the tests and fixtures within one of its processes. It numbers them.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Announcement {
    /// The calls of the process are this one's, until it is left.
    Enter { number: u64, name: String, file: String, rerun: String, is_a_test: bool },
    /// A test that was skipped has no outcome.
    Leave { number: u64, outcome: Option<Outcome>, message: Option<String> },
    /// What it has created can go.
    Release { number: u64 },
}

/// Who is at the other end of a connection.
pub struct Origin {
    /// The caller and its ancestors, nearest first.
    pids: Vec<u32>,
    /// What their arguments and variables tell.
    told: Option<Description>,
}

pub struct Scopes {
    run: Arc<ProxiedRun>,
    room: Arc<Room>,
    /// The scope of whatever is no test's.
    command: Description,
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    /// By process and number. Those that were not announced have none.
    live: HashMap<(u32, Option<u64>), Live>,
    /// By process, the numbers that have been entered, innermost last.
    entered: HashMap<u32, Vec<u64>>,
    cleanups: Vec<JoinHandle<()>>,
    is_closed: bool,
}

struct Live {
    description: Description,
    /// Opened by its first call.
    scope: Option<Arc<TestScope>>,
}

impl Scopes {
    pub fn start(run: Arc<ProxiedRun>, room: Arc<Room>, request: &RunRequest) -> Arc<Self> {
        let (name, program, rerun) = ("the command".into(), String::new(), request.command.clone());
        let command =
            Description { kind: ScopeKind::Setup, name, program, rerun, is_retry: false, process: request.process };
        let scopes = Arc::new(Self { run, room, command, table: Mutex::default() });
        let weak = Arc::downgrade(&scopes);
        thread::spawn(move || {
            while Weak::upgrade(&weak).map(|scopes| scopes.end_those_that_died()).is_some() {
                thread::sleep(LOOK_INTERVAL);
            }
        });
        scopes
    }

    pub fn origin(&self, pid: Option<u32>) -> Origin {
        let lineage = pid.map(|pid| Process::lineage(pid, self.command.process)).unwrap_or_default();
        let (told, native) = (callers::test_of(&lineage), self.run.native_processes());
        let told = match lineage.iter().find(|process| native.contains(&process.pid)) {
            Some(process) => {
                let name = told.map_or_else(|| file_name(&process.executable).into(), |told| told.name);
                Some(Description { kind: ScopeKind::Native, name, process: process.pid, ..self.command.clone() })
            }
            None => told,
        };
        Origin { pids: lineage.iter().map(|process| process.pid).collect(), told }
    }

    /// The scope of a call that is made now.
    pub fn of(&self, origin: &Origin) -> Result<Arc<TestScope>> {
        let table = &mut *lock(&self.table);
        anyhow::ensure!(!table.is_closed, "the run has ended");
        let announced = origin.pids.iter().find_map(|pid| Some((*pid, table.entered.get(pid)?.last().copied())));
        let description = origin
            .told
            .as_ref()
            .filter(|told| announced.is_none() && !has_ended(told.process))
            .unwrap_or(&self.command);
        let key = announced.filter(|key| table.live.contains_key(key)).unwrap_or((description.process, None));
        self.open(table.live.entry(key).or_insert_with(|| Live { description: description.clone(), scope: None }))
    }

    fn open(&self, live: &mut Live) -> Result<Arc<TestScope>> {
        Ok(Arc::clone(match &mut live.scope {
            Some(scope) => scope,
            none => none.insert(self.run.open_scope(live.description.clone())?),
        }))
    }

    pub fn announce(&self, process: u32, announcement: Announcement) -> Result<()> {
        let table = &mut *lock(&self.table);
        anyhow::ensure!(!table.is_closed, "the run has ended");
        match announcement {
            Announcement::Enter { number, name, file, rerun, is_a_test } => {
                let kind = if is_a_test { ScopeKind::Test } else { ScopeKind::Setup };
                let description = Description { kind, name, program: file, rerun, is_retry: false, process };
                table.live.insert((process, Some(number)), Live { description, scope: None });
                table.entered.entry(process).or_default().push(number);
            }
            Announcement::Leave { number, outcome, message } => {
                table.entered.entry(process).or_default().retain(|entered| *entered != number);
                let live = table.live.get_mut(&(process, Some(number))).context("it was never entered")?;
                if live.description.kind == ScopeKind::Test && (outcome.is_some() || live.scope.is_some()) {
                    self.open(live)?.note_end(outcome.or(Some(Outcome::Passed)), message);
                }
            }
            Announcement::Release { number } => self.end(table, (process, Some(number))),
        }
        Ok(())
    }

    /// Starts the cleanup, which the next test need not wait for.
    fn end(&self, table: &mut Table, key: (u32, Option<u64>)) {
        let Some(mut live) = table.live.remove(&key) else { return };
        let is_cut_off = live.description.kind == ScopeKind::Test
            && key.1.is_some_and(|number| table.entered.get(&key.0).is_some_and(|entered| entered.contains(&number)));
        if is_cut_off {
            self.open(&mut live).iter().for_each(|scope| scope.note_end(Some(Outcome::Killed), None));
        }
        let (Some(scope), run, room) = (live.scope, Arc::clone(&self.run), Arc::clone(&self.room)) else { return };
        scope.doom();
        table.cleanups.retain(|cleanup| !cleanup.is_finished());
        table.cleanups.push(thread::spawn(move || {
            run.clean_up(&scope);
            room.leave(Holder::of_scope(&scope));
        }));
    }

    fn end_those_that_died(&self) {
        let table = &mut *lock(&self.table);
        let dead = Vec::from_iter(
            table.live.keys().copied().filter(|(pid, _)| *pid != self.command.process && has_ended(*pid)),
        );
        dead.into_iter().for_each(|key| self.end(table, key));
        table.entered.retain(|pid, _| table.live.keys().any(|(live, _)| live == pid) || !has_ended(*pid));
    }

    /// Returns once all have been cleaned up. Tests go first, because they may use what a wider scope has made.
    pub fn end_all(&self) {
        let stages: [fn(&Live) -> bool; 2] = [|live| live.description.kind != ScopeKind::Setup, |_| true];
        for is_due in stages {
            let cleanups = {
                let table = &mut *lock(&self.table);
                table.is_closed = true;
                let due = Vec::from_iter(table.live.iter().filter(|(_, live)| is_due(live)).map(|(key, _)| *key));
                due.into_iter().for_each(|key| self.end(table, key));
                std::mem::take(&mut table.cleanups)
            };
            cleanups.into_iter().for_each(|cleanup| drop(cleanup.join()));
        }
    }
}
