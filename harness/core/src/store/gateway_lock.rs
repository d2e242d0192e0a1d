//! Keeps tests apart from a gateway restart. Every test shares this lock, and one that is about
//! to disturb the gateway takes it alone. It is a file lock, so it ends with its process.

use std::fs::{File, TryLockError};
use std::path::Path;
use std::time::Duration;

use crate::util::deadline::Deadline;
use crate::{Error, Result};

/// How long a new test gives way to one that is waiting to be alone. It has a limit because that
/// one may be waiting for an earlier fixture of this same test.
const LONGEST_YIELD: Duration = Duration::from_secs(60);

pub(crate) struct GatewayLock {
    lock: File,
    /// Held while waiting to be alone, so that new tests do not start for ever in the meantime.
    queue: File,
    alone: bool,
}

impl GatewayLock {
    /// Waits until no test has the gateway to itself. `None` if the lane's `folder` is gone.
    pub(crate) fn share(folder: &Path, deadline: Deadline) -> Result<Option<Self>> {
        let open = |name| File::options().create(true).append(true).open(folder.join(name));
        let (Ok(lock), Ok(queue)) = (open("gateway.lock"), open("queue.lock")) else { return Ok(None) };
        if acquire(deadline.step(LONGEST_YIELD), "", || queue.try_lock_shared()).is_ok() {
            let _ = queue.unlock();
        }
        acquire(deadline, "another test to finish restarting the gateway", || lock.try_lock_shared())?;
        Ok(Some(Self { lock, queue, alone: false }))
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
            .and_then(|()| acquire(deadline, awaited, || self.lock.try_lock()));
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
