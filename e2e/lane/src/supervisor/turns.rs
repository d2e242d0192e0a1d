//! Keeps tests apart from a disturbance of the gateway. Most tests share it, and one that is about to restart it or roll
//! it out has it alone.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::ensure;
use anyhow::{Result, bail};
use sandbox_e2e_host::ui;
use sandbox_e2e_proxy::interposer::Session;
use sandbox_harness_core::util::deadline::Deadline;
use sandbox_harness_core::util::threads::lock;

/// How long a new test gives way to one that is waiting to be alone. It has a limit because that
/// one may be waiting for an earlier fixture of this same test.
const LONGEST_YIELD: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Turns {
    table: Mutex<Table>,
    changed: Condvar,
}

#[derive(Default)]
struct Table {
    sharing: HashSet<Session>,
    alone: Option<Session>,
    /// Whether the test that is alone has died.
    is_alone_dead: bool,
    queue: VecDeque<(Session, Wish)>,
    /// The results of restarts that another test has carried out for these.
    served: HashMap<Session, Result<(), String>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Wish {
    ToBeAlone,
    /// Of the gateway, or of one replica.
    Restart(Option<usize>),
}

impl Turns {
    pub fn begin(&self, session: Session, patience: Duration) -> Result<()> {
        let deadline = Deadline::after(patience);
        drop(self.wait(deadline.step(LONGEST_YIELD), |table| table.queue.is_empty()));
        self.step_back_in(session, deadline.remaining())
    }

    /// Lets others have the gateway alone while this test only waits. Says whether it had a share.
    pub fn step_aside(&self, session: Session) -> bool {
        let had_a_share = lock(&self.table).sharing.remove(&session);
        self.changed.notify_all();
        had_a_share
    }

    pub fn step_back_in(&self, session: Session, patience: Duration) -> Result<()> {
        let deadline = Deadline::after(patience);
        let mut table = self.wait(deadline, |table| table.alone.is_none());
        ensure!(
            table.alone.is_none(),
            deadline.missed("another test to finish restarting the gateway, or to be rolled back")
        );
        table.sharing.insert(session);
        Ok(())
    }

    pub fn be_alone(&self, session: Session, patience: Duration) -> Result<()> {
        self.queue(session, Wish::ToBeAlone, patience).map(drop)
    }

    /// Calls `restart` once for all the tests that are waiting for it, while no other test runs.
    pub fn restart(
        &self,
        session: Session,
        replica: Option<usize>,
        patience: Duration,
        restart: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        if lock(&self.table).alone == Some(session) {
            return restart();
        }
        let wish = Wish::Restart(replica);
        if let Some(served) = self.queue(session, wish, patience)? {
            return served.map_err(anyhow::Error::msg);
        }
        let result = restart();
        let table = &mut *lock(&self.table);
        for (other, _) in table.queue.iter().filter(|(_, theirs)| *theirs == wish) {
            table.served.insert(*other, result.as_ref().map_err(ui::describe).copied());
            table.sharing.insert(*other);
        }
        table.queue.retain(|(_, theirs)| *theirs != wish);
        (table.alone, table.is_alone_dead) = (None, false);
        table.sharing.insert(session);
        self.changed.notify_all();
        result
    }

    /// Notes that the test's connection has closed. If it has the gateway to itself, it keeps that until it has [left](Self::leave).
    pub fn hang_up(&self, session: Session) {
        let mut table = lock(&self.table);
        table.is_alone_dead |= table.alone == Some(session);
        table.queue.retain(|(waiting, _)| *waiting != session);
        table.sharing.remove(&session);
        self.changed.notify_all();
    }

    pub fn leave(&self, session: Session) {
        self.hang_up(session);
        let mut table = lock(&self.table);
        table.served.remove(&session);
        if table.alone == Some(session) {
            (table.alone, table.is_alone_dead) = (None, false);
        }
        self.changed.notify_all();
    }

    pub fn await_rollback(&self, patience: Duration) -> Result<()> {
        let deadline = Deadline::after(patience);
        let table = self.wait(deadline, |table| !table.is_alone_dead);
        ensure!(!table.is_alone_dead, deadline.missed("the gateway to be rolled back after another test"));
        Ok(())
    }

    /// Returns once `session` is alone, or with the result of the restart that another test has carried out for it.
    fn queue(&self, session: Session, wish: Wish, patience: Duration) -> Result<Option<Result<(), String>>> {
        let (deadline, mut table) = (Deadline::after(patience), lock(&self.table));
        if table.alone == Some(session) {
            return Ok(None);
        }
        // Two tests that kept their shares would wait for each other.
        table.sharing.remove(&session);
        table.queue.push_back((session, wish));
        self.changed.notify_all();
        drop(table);

        let place = |table: &Table| table.queue.iter().position(|(waiting, _)| *waiting == session);
        let is_its_turn = |table: &Table| place(table) == Some(0) && table.sharing.is_empty() && table.alone.is_none();
        let mut table = self.wait(deadline, |table| is_its_turn(table) || place(table).is_none());
        if let Some(served) = table.served.remove(&session) {
            return Ok(Some(served));
        }
        let has_its_turn = is_its_turn(&table);
        table.queue.retain(|(waiting, _)| *waiting != session);
        self.changed.notify_all();
        if !has_its_turn {
            table.sharing.insert(session);
            bail!(deadline.missed("the lane's other tests to end, so that the gateway can be disturbed"));
        }
        table.alone = Some(session);
        Ok(None)
    }

    fn wait(&self, deadline: Deadline, is_over: impl Fn(&Table) -> bool) -> MutexGuard<'_, Table> {
        let waited = self.changed.wait_timeout_while(lock(&self.table), deadline.remaining(), |table| !is_over(table));
        waited.unwrap_or_else(PoisonError::into_inner).0
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    const BRIEFLY: Duration = Duration::from_millis(50);
    const LONG: Duration = Duration::from_secs(30);

    #[test]
    fn a_test_is_alone_only_when_the_others_have_ended_and_then_none_begins() {
        let turns = Turns::default();
        [1, 2].into_iter().for_each(|session| turns.begin(session, BRIEFLY).unwrap());
        assert!(turns.be_alone(1, BRIEFLY).unwrap_err().to_string().contains("the lane's other tests to end"));
        turns.leave(2);
        turns.be_alone(1, LONG).unwrap();
        assert!(turns.begin(3, BRIEFLY).is_err());
        turns.leave(1);
        turns.begin(3, LONG).unwrap();
    }

    #[test]
    fn no_test_begins_or_is_alone_until_a_dead_tests_rollout_is_undone() {
        let turns = Turns::default();
        turns.be_alone(1, LONG).unwrap();
        turns.hang_up(1);
        assert!(turns.begin(2, BRIEFLY).unwrap_err().to_string().contains("rolled back"));
        assert!(turns.await_rollback(BRIEFLY).is_err() && turns.be_alone(2, BRIEFLY).is_err());
        turns.leave(1);
        turns.await_rollback(LONG).and(turns.be_alone(2, LONG)).unwrap();
    }

    #[test]
    fn tests_that_wait_for_a_restart_share_one() {
        let (turns, restarts) = (Turns::default(), AtomicUsize::new(0));
        (1..=3).for_each(|session| turns.begin(session, BRIEFLY).unwrap());
        let restart = || {
            restarts.fetch_add(1, Ordering::Relaxed);
            bail!("it did not come back")
        };
        let results =
            sandbox_harness_core::util::threads::parallel(1..=3, |test| turns.restart(test, None, LONG, restart));
        assert_eq!(restarts.into_inner(), 1);
        assert!(results.into_iter().all(|result| result.unwrap_err().to_string() == "it did not come back"));
    }
}
