//! How a test gets a shared sandbox: it is the first to ask for the key, or it borrows what that one made.

use std::sync::Arc;
use std::time::Duration;

use crate::attempt::sandbox::TrackedSandbox;
use crate::attempt::sandbox::shared_ledger::{FirstUse, SharedLedger};
use crate::attempt::{Attempt, process_state};
use crate::model::claim::{Claim, State};
use crate::model::share::{Fingerprint, RunEnd, SetUp, Share};
use crate::store::ledger::{Ledger, LedgerContents, Line};
use crate::util::deadline::Deadline;
use crate::util::redact::remember_name;
use crate::util::threads::{Cancel, lock};
use crate::{Error, Result};

const LOOK_EVERY: Duration = Duration::from_millis(100);

/// What a test that asks for a shared sandbox gets.
pub enum Use {
    First(FirstUse),
    Later(Arc<TrackedSandbox>),
}

impl Attempt {
    /// Waits while another test sets up the sandbox with this `key`.
    pub fn share(&self, key: &str, builder: Fingerprint, deadline: Deadline, cancel: &Cancel) -> Result<Use> {
        let (settings, ledgers) = (self.settings(), &self.context.backends().ledgers);
        self.context.process.prepare_to_own()?;
        let gateway = settings.gateway.get().and_then(|gateway| gateway.name.as_ref().or(gateway.endpoint.as_ref()));
        let wanted = Share {
            key: key.into(),
            test: self.test.clone(),
            builder: builder.with("gateway", (gateway, &settings.namespace)),
            until: RunEnd::of(settings),
            set_up: SetUp::Running,
        };
        let mut first_test = "unknown".to_owned();
        for () in deadline.ticks_at_least_every(LOOK_EVERY).take_while(|()| !cancel.is_cancelled()) {
            let Some((share, ledger)) = self.find_share(key)? else {
                let open = || self.find_share(key)?.is_none().then(|| self.open_share(&wanted)).transpose();
                match ledgers.one_at_a_time(Deadline::after(settings.delete_timeout), open)? {
                    Some(first) => return Ok(Use::First(first)),
                    None => continue,
                }
            };
            first_test.clone_from(&share.test);
            let differences = wanted.builder.differences(&share.builder).join(", ");
            match &share.set_up {
                _ if !differences.is_empty() => {
                    return Err(Error::Invalid(format!(
                        "the key {key:?} has two builders: this one and that of test {first_test} differ in \
                         {differences}\n  build both in one function, or give each a key of its own"
                    )));
                }
                SetUp::Failed { why } => {
                    return Err(Error::Failed(format!(
                        "the shared sandbox {key:?} could not be set up by test {first_test}: {why}"
                    )));
                }
                SetUp::Ready => return self.borrow(share, ledger).map(Use::Later),
                SetUp::Running | SetUp::Cancelled => {}
            }
        }
        Err(deadline.missed(format!("test {first_test} to set up the shared sandbox {key:?}")).into())
    }

    /// Fails if a builder `names` a workspace or a provider that goes when this test ends.
    pub fn check_is_shareable(&self, names: impl Fn(&str) -> bool) -> Result<()> {
        let others = lock(&self.context.others).clone();
        match others.iter().filter_map(|claim| lock(claim).item()).find(|item| names(&item.name)) {
            Some(item) => Err(Error::Invalid(format!("a shared sandbox cannot use {item}, which goes with this test"))),
            None => Ok(()),
        }
    }

    /// This run's share with that key, unless its set-up was cut short.
    fn find_share(&self, key: &str) -> Result<Option<(Share, LedgerContents)>> {
        Ok(self.context.shares()?.find(|(share, ledger)| {
            let stands = share.is_decided() || share.set_up == SetUp::Running && ledger.locked && !ledger.is_orphaned;
            share.key == key && ledger.run == *process_state::run() && stands && !share.until.has_come()
        }))
    }

    fn open_share(&self, share: &Share) -> Result<FirstUse> {
        let process = Arc::clone(&self.context.process);
        let tracked =
            SharedLedger::new(Ledger::create(&process.backends.ledgers, process_state::run())?, share.clone());
        let first = FirstUse { share: tracked, process };
        // A leak is put down to this attempt. How the attempt ends is for its own ledger to say.
        let (attempt, evidence) = (self.id.clone(), self.cli().recorder.folder().map(Into::into));
        let began = Line::Began {
            program: String::new(),
            attempt: attempt.clone(),
            test: first.share.owner(),
            fixture: false,
            evidence,
        };
        [began, Line::Ended { attempt }, Line::Share(share.clone())]
            .iter()
            .try_for_each(|entry| first.share.ledger.append(entry))?;
        first.process.watch_over(&first.share.ledger)?;
        Ok(first)
    }

    fn borrow(&self, share: Share, ledger: LedgerContents) -> Result<Arc<TrackedSandbox>> {
        let (backends, key) = (self.context.backends(), share.key.clone());
        let gone = || Error::Failed(format!("the shared sandbox {key:?} has gone: something else has deleted it"));
        // An earlier test that failed may have kept it, which is no news about this one.
        let mut claim =
            Claim { state: State::Open, expires: None, ..ledger.claims.into_iter().next().ok_or_else(gone)? };
        remember_name(&claim.name);
        self.context.observer.expect(&claim);
        match backends.resource(&mut claim, Deadline::after(self.settings().delete_timeout)).known()? {
            Some(resource) => self.context.observer.found(&resource),
            None if backends.cluster.is_some() => return Err(gone()),
            None => {}
        }
        let share = SharedLedger::new(Ledger::resume(&backends.ledgers, &ledger.path)?, share);
        self.hold(claim, Some(share))
    }
}
