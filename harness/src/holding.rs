//! A claim in the hands of a running test. The attempt owns it; a guard is a handle to it.

use std::sync::{Mutex, MutexGuard};

use crate::attempt::Attempt;
use crate::claim::{Claim, State};
use crate::deadline::Deadline;
use crate::error::warn;
use crate::process::shell_line;
use crate::threads::{Cancel, lock};
use crate::{Error, Phase, Record, Result};

pub(crate) struct Holding {
    pub(crate) name: String,
    pub(crate) workspace: String,
    /// Ends the calls that run in the background: a create in flight, or a `connect`.
    pub(crate) background: Cancel,
    /// Locked for the whole of a removal, so that a second one waits and then finds nothing to do.
    inner: Mutex<Inner>,
}

struct Inner {
    claim: Claim,
    /// Whether a failed removal has already failed the test.
    reported: bool,
}

impl Holding {
    pub(crate) fn new(claim: Claim) -> Self {
        Self {
            name: claim.name.clone(),
            workspace: claim.workspace.clone(),
            background: Cancel::default(),
            inner: Mutex::new(Inner { claim, reported: false }),
        }
    }

    pub(crate) fn claim(&self) -> Claim {
        lock(&self.inner).claim.clone()
    }

    /// Changes the claim and records that, unless the sandbox has gone meanwhile.
    pub(crate) fn update(&self, attempt: &Attempt, change: impl FnOnce(&mut Claim)) -> Result<()> {
        let claim = &mut lock(&self.inner).claim;
        let before = claim.clone();
        if !claim.is_gone() {
            change(claim);
        }
        if *claim == before { Ok(()) } else { attempt.custody().save(claim) }
    }

    /// Notes the id and the resource of the sandbox that `record` describes.
    ///
    /// Without that resource every audit would be falsely clean, so its absence is an error.
    pub(crate) fn locate(&self, attempt: &Attempt, record: &Record) -> Result<()> {
        let site = &attempt.harness.site;
        let mut located = Claim { id: Some(record.id.clone()), ..self.claim() };
        let deadline = Deadline::after(site.settings.delete_timeout);
        let found = site.resource(&mut located, deadline);
        self.update(attempt, |claim| (claim.id, claim.resource) = (located.id, located.resource))?;
        match found? {
            Some(resource) => {
                attempt.observer.found(&resource);
                attempt.auditor.enter(resource.namespace.as_deref().unwrap_or_default())
            }
            // The test has deleted it meanwhile.
            None if self.claim().state != State::Open => Ok(()),
            None => self.mismatch(attempt).map_or(Ok(()), Err),
        }
    }

    /// Notes that the gateway has the sandbox and the cluster, if there is one, does not.
    fn mismatch(&self, attempt: &Attempt) -> Option<Error> {
        Some(attempt.auditor.doubt(Error::Mismatch {
            sandbox: self.name.clone(),
            context: attempt.harness.site.cluster.as_ref()?.context().into(),
            searched: format!("in namespace {}, or in any other that it may list", attempt.settings().namespace),
        }))
    }

    /// Removes the sandbox because the test asks for it. After a failure it is still armed.
    pub(crate) fn delete(&self, attempt: &Attempt) -> Result<()> {
        let inner = lock(&self.inner);
        if inner.claim.is_gone() { Ok(()) } else { self.remove(inner, attempt, false) }
    }

    pub(crate) fn keep(&self, attempt: &Attempt) {
        let claim = &mut lock(&self.inner).claim;
        if claim.is_open() {
            attempt.custody().keep(claim);
            let remove = shell_line(["openshell", "--workspace", &claim.workspace, "sandbox", "delete", &claim.name]);
            warn(format_args!("kept sandbox {} (test {})\n  remove: {remove}", claim.name, claim.test));
        }
    }

    /// Lets go of the sandbox because its guard or its test has ended. `passed` is whether the
    /// test is known to have succeeded.
    pub(crate) fn release(&self, attempt: &Attempt, passed: bool) -> Result<()> {
        let mut inner = lock(&self.inner);
        if !inner.claim.is_open() || std::mem::replace(&mut inner.reported, true) {
            return Ok(());
        }
        let failed = !passed && (attempt.has_fixture() || std::thread::panicking());
        if failed && attempt.settings().keep_failed && inner.claim.state == State::Open {
            attempt.custody().preserve(&mut inner.claim);
            drop(inner);
            self.keep(attempt);
            return Ok(());
        }
        self.remove(inner, attempt, passed)
    }

    fn remove(&self, mut inner: MutexGuard<'_, Inner>, attempt: &Attempt, passed: bool) -> Result<()> {
        let (custody, settings) = (attempt.custody(), attempt.settings());
        let deadline = Deadline::after(settings.delete_timeout);
        if !passed {
            custody.preserve(&mut inner.claim);
        }
        if attempt.has_fixture() && inner.claim.resource.is_none() {
            self.look_for_resource(&mut inner.claim, attempt, deadline.step(settings.step_timeout() / 2));
        }
        let result = custody.remove(&mut inner.claim, deadline);
        self.background.cancel();
        if passed && inner.claim.is_open() {
            custody.preserve(&mut inner.claim);
        }
        result
    }

    /// The last chance to see that gateway and cluster match, for a sandbox that was made by other means.
    fn look_for_resource(&self, claim: &mut Claim, attempt: &Attempt, deadline: Deadline) {
        let site = &attempt.harness.site;
        if site.cluster.is_some()
            && matches!(attempt.cli.by(deadline).record(claim), Ok(Some(Record { phase: Phase::Ready, .. })))
            && matches!(site.resource(claim, deadline), Ok(None))
        {
            self.mismatch(attempt);
        }
    }
}
