//! A test's hold on the ledger of a shared sandbox.
//!
//! That ledger has a watchdog of its own, which waits for the end of the run and not of the test. Until
//! the set-up has succeeded, the sandbox is the first test's like any other, and goes if that fails.

use std::sync::{Arc, Mutex};

use crate::attempt::exit;
use crate::attempt::process_state::ProcessState;
use crate::cleanup::dependents::{self, Lineage};
use crate::cleanup::recovery::recover;
use crate::model::claim::{Claim, State};
use crate::model::look::Unchecked;
use crate::model::share::{RunEnd, SetUp, Share};
use crate::store::ledger::{Ledger, Line};
use crate::util::redact::redact;
use crate::util::threads::lock;
use crate::util::warn;
use crate::{Error, Result};

pub struct SharedLedger {
    pub(crate) ledger: Ledger,
    share: Mutex<Share>,
}

impl SharedLedger {
    pub(crate) fn new(ledger: Ledger, share: Share) -> Arc<Self> {
        Arc::new(Self { ledger, share: Mutex::new(share) })
    }

    /// Whether the sandbox has passed from its first test to the run.
    pub(crate) fn is_ready(&self) -> bool {
        lock(&self.share).set_up == SetUp::Ready
    }

    /// What stands for the test's name in the claim, and so in the report of a leak.
    pub(crate) fn owner(&self) -> String {
        let Share { test, key, .. } = &*lock(&self.share);
        format!("{test}, shared as {key:?}")
    }

    /// Stores how the set-up ended. Only the first call that succeeds counts.
    fn conclude(&self, set_up: SetUp) -> Result<()> {
        let mut share = lock(&self.share);
        if share.set_up == SetUp::Running {
            self.ledger.append(&Line::Share(Share { set_up: set_up.clone(), ..share.clone() }))?;
            share.set_up = set_up;
        }
        Ok(())
    }

    /// Removes the sandbox, waits for its dependents, and fails if anything stays.
    fn remove(&self, ProcessState { backends, .. }: &ProcessState) -> Result<()> {
        recover(backends, &self.ledger)?;
        let Some(contents) = self.ledger.contents()? else { return Ok(()) };
        contents.first_leak().map_or(Ok(()), |why| Err(Error::Failed(why)))?;
        let is_rescued = |claim: &&Claim| matches!(claim.state, State::Gone { rescued: true, .. });
        if let Some(Claim { name, test, .. }) =
            contents.claims.iter().find(is_rescued).filter(|_| backends.settings.strict)
        {
            return Err(Error::Rescued { sandbox: name.clone(), test: test.clone() });
        }
        let Some(cluster) = &backends.cluster else { return Ok(()) };
        let gone = contents.claims.iter().filter(|claim| claim.is_gone());
        let (removed, mut unchecked) =
            (Vec::from_iter(gone.filter_map(|claim| Lineage::of(claim, &[]))), Unchecked::default());
        let survivors = dependents::await_gone(cluster, &removed, backends.settings.audit_timeout, &mut unchecked)?;
        unchecked.lines().for_each(warn);
        Error::none_of(survivors.into_iter().map(|survivors| survivors.leak.into()).collect())
    }
}

/// The duty to set a shared sandbox up, while other tests wait. Dropping it passes that duty on.
pub struct FirstUse {
    pub share: Arc<SharedLedger>,
    pub(crate) process: Arc<ProcessState>,
}

impl FirstUse {
    /// Tells the other tests the `result` of the set-up, and passes it on.
    pub fn finish<T>(self, result: Result<T>) -> Result<T> {
        let failed = |error: &Error| SetUp::Failed { why: redact(&error.to_string()) };
        let stored = self.share.conclude(result.as_ref().map_or_else(failed, |_| SetUp::Ready));
        // The watchdog would do this too, but too late to fail the process.
        if self.share.is_ready() && lock(&self.share.share).until == RunEnd::own_exit() {
            let (share, process) = (Arc::clone(&self.share), Arc::clone(&self.process));
            exit::defer(move || share.remove(&process));
        }
        result.and_then(|value| stored.map(|()| value))
    }
}

impl Drop for FirstUse {
    fn drop(&mut self) {
        self.share.conclude(SetUp::Cancelled).unwrap_or_else(warn);
    }
}
