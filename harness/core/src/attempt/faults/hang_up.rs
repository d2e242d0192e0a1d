//! The caller's part in [`Fault::HangUp`]. The interposer holds the gateway's request, and the CLI is killed here.

use std::panic::resume_unwind;
use std::sync::Arc;
use std::time::Duration;

use super::probe::Probe;
use crate::model::faults::Fault;
use crate::util::deadline::Deadline;
use crate::util::threads::{Cancel, lock};
use crate::{Error, Result};

/// How long the gateway is given to notice that its caller has gone.
const TIME_TO_NOTICE: Duration = Duration::from_secs(2);

impl Probe {
    /// Makes `call`, which takes at most `timeout`, and kills it if a `hang-up` strikes meanwhile.
    pub(super) fn as_caller(
        &self,
        timeout: Duration,
        call: impl FnOnce(&Self) -> Result<Result<()>> + Send,
    ) -> Result<Result<()>> {
        let hang_ups = &self.sandbox.context.lane.hang_ups;
        if !lock(hang_ups).contains_key(&self.key()) {
            return call(self);
        }
        let caller = Self { sandbox: Arc::clone(&self.sandbox), cancel: Cancel::default() };
        let has_struck =
            || self.unreached().is_ok_and(|faults| faults.iter().all(|(fault, _)| *fault != Fault::HangUp));
        let (hung_up, result) = std::thread::scope(|scope| {
            let call = scope.spawn(|| call(&caller));
            let goes_on = |(): &()| !call.is_finished() && !self.cancel.is_cancelled();
            let hung_up = Deadline::after(timeout).ticks().take_while(goes_on).any(|()| has_struck());
            caller.cancel.cancel();
            (hung_up, call.join().unwrap_or_else(|panic| resume_unwind(panic)))
        });
        let called = result?;
        if !hung_up {
            return Ok(called);
        }
        lock(hang_ups).remove(&self.key());
        self.sleep(TIME_TO_NOTICE)?;
        Ok(called.map_err(|_| Error::Failed("the caller went away".into())))
    }
}
