//! Keeps tests apart from a gateway restart. Every test shares this lock, and one that is about
//! to disturb the gateway takes it alone. It is a file lock, so it ends with its process.

use std::fs::{File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::util::deadline::Deadline;
use crate::{Error, Result};

/// How long a new test gives way to one that is waiting to be alone. It has a limit because that
/// one may be waiting for an earlier fixture of this same test.
const LONGEST_YIELD: Duration = Duration::from_secs(60);

const CHANGED: &str = "changed.lock";

/// Held by the lane while its release is not as it was installed. So other tests wait for the rollback, even if the
/// test that changed the release has been killed.
pub fn hold_while_changed(folder: &Path) -> Result<File> {
    let file = open(folder, CHANGED).and_then(|file| file.lock().map(|()| file));
    file.map_err(Error::io("lock the lane's gateway"))
}

/// Waits until nobody [holds](hold_while_changed) that lock.
pub fn await_rollback(folder: &Path, deadline: Deadline) -> Result<()> {
    let Ok(changed) = open(folder, CHANGED) else { return Ok(()) };
    acquire(deadline, "the gateway to be rolled back after another test", || changed.try_lock_shared())
}

fn open(folder: &Path, name: &str) -> io::Result<File> {
    File::options().create(true).append(true).open(folder.join(name))
}

pub(crate) struct GatewayLock {
    folder: PathBuf,
    lock: File,
    /// Held while waiting to be alone, so that new tests do not start for ever in the meantime.
    queue: File,
    alone: bool,
}

impl GatewayLock {
    /// Waits until no test has the gateway to itself. `None` if the lane's `folder` is gone.
    pub(crate) fn share(folder: &Path, deadline: Deadline) -> Result<Option<Self>> {
        let (Ok(lock), Ok(queue)) = (open(folder, "gateway.lock"), open(folder, "queue.lock")) else { return Ok(None) };
        if acquire(deadline.step(LONGEST_YIELD), "", || queue.try_lock_shared()).is_ok() {
            let _ = queue.unlock();
        }
        acquire(deadline, "another test to finish restarting the gateway", || lock.try_lock_shared())?;
        await_rollback(folder, deadline)?;
        Ok(Some(Self { folder: folder.into(), lock, queue, alone: false }))
    }

    /// Waits until every other test has ended or is waiting here too. Says whether this
    /// changed anything: it may be alone already.
    pub(crate) fn be_alone(&mut self, deadline: Deadline) -> Result<bool> {
        if self.alone {
            return Ok(false);
        }
        // Two tests that kept their shares would wait for each other.
        let _ = self.lock.unlock();
        let awaited = "the lane's other tests to end, so that the gateway can be disturbed";
        let result = acquire(deadline, awaited, || self.queue.try_lock())
            .and_then(|()| acquire(deadline, awaited, || self.lock.try_lock()))
            .and_then(|()| await_rollback(&self.folder, deadline));
        let _ = self.queue.unlock();
        self.alone = result.is_ok();
        result.map(|()| true).inspect_err(|_| self.share_again())
    }

    pub(crate) fn share_again(&mut self) {
        self.alone = false;
        let _ = self.lock.try_lock_shared();
    }
}

fn acquire(deadline: Deadline, awaited: &str, try_lock: impl Fn() -> Result<(), TryLockError>) -> Result<()> {
    for () in deadline.ticks() {
        match try_lock() {
            Err(TryLockError::WouldBlock) => {}
            Err(TryLockError::Error(cause)) => return Err(Error::io("lock the lane's gateway")(cause)),
            Ok(()) => return Ok(()),
        }
    }
    Err(deadline.missed(awaited).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_test_begins_or_is_alone_while_the_release_is_changed() {
        let folder = tempfile::tempdir().unwrap();
        let within = |millis| Deadline::after(Duration::from_millis(millis));
        let mut waiting = GatewayLock::share(folder.path(), within(30_000)).unwrap().unwrap();
        let changed = hold_while_changed(folder.path()).unwrap();
        assert!(GatewayLock::share(folder.path(), within(50)).err().unwrap().to_string().contains("rolled back"));
        assert!(waiting.be_alone(within(50)).unwrap_err().to_string().contains("rolled back"));
        drop(changed);
        assert!(waiting.be_alone(within(30_000)).unwrap());
    }

    #[test]
    fn a_test_is_alone_only_when_the_others_have_ended_and_then_none_begins() {
        let folder = tempfile::tempdir().unwrap();
        let briefly = || Deadline::after(Duration::from_millis(50));
        let share = || GatewayLock::share(folder.path(), briefly()).map(Option::unwrap);
        let (mut first, second) = (share().unwrap(), share().unwrap());
        assert!(first.be_alone(briefly()).unwrap_err().to_string().contains("the lane's other tests to end"));
        drop(second);
        first.be_alone(Deadline::after(Duration::from_secs(30))).unwrap();
        assert!(share().is_err());
        drop(first);
        GatewayLock::share(folder.path(), Deadline::after(Duration::from_secs(30))).unwrap().unwrap();
    }
}
