//! The run with no fault. It shows what the gateway asks of Kubernetes, how long its calls take, and whether they work.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use sandbox_e2e_host::ui;
use sandbox_harness_core::attempt::faults::probe::Probe;
use sandbox_harness_core::model::faults::Point;
use sandbox_harness_core::model::faults::protocol::Order;
use sandbox_harness_core::model::timeline::Verb;
use sandbox_harness_core::util::threads::parallel;

use crate::Explorer;
use crate::plan::{TRACED, Trace};
use crate::timeouts::Timeouts;

/// An odd number, so that a majority decides what is a point, and whether a call works.
const TRACES: usize = 3;

/// What the traced sandboxes have shown.
#[derive(Default)]
pub struct Traced {
    pub traces: Vec<Trace>,
    /// The calls that failed or hung in most of them, each with one of its errors.
    pub broken: Vec<(Verb, String)>,
}

/// One sandbox's way through the calls of [`TRACED`].
#[derive(Default)]
struct Lifecycle {
    trace: Trace,
    /// How long each call took, or its error. `None` if it was not made.
    calls: [Option<Result<Duration, String>>; 4],
}

impl Explorer {
    /// Runs the lifecycle with no fault, and sets the timeouts of all later calls by that.
    pub(crate) fn trace(&self) -> Result<Traced> {
        let lifecycles = parallel(0..TRACES, |_| self.with_new_sandbox(|probe| self.trace_one(probe)));
        let lifecycles = lifecycles.into_iter().collect::<Result<Vec<_>>>();
        let lifecycles = lifecycles.context("could not trace a run with no fault")?;
        let results = |call: usize| lifecycles.iter().filter_map(move |lifecycle| lifecycle.calls[call].as_ref());
        let took = std::array::from_fn(|call| results(call).flatten().min().copied().unwrap_or_default());
        self.scheduler.set_timeouts(Timeouts::traced(self.options.settle, took));

        let mut broken = Vec::new();
        for (index, call) in TRACED.into_iter().enumerate() {
            let errors = Vec::from_iter(results(index).filter_map(|result| result.as_ref().err()));
            if errors.len() * 2 > TRACES {
                broken.push((call, errors[0].clone()));
            }
        }
        Ok(Traced { traces: lifecycles.into_iter().map(|lifecycle| lifecycle.trace).collect(), broken })
    }

    fn trace_one(&self, probe: &Probe) -> Result<Lifecycle> {
        let take = || self.scheduler.probes.ask::<Vec<Point>>(&Order::Trace(probe.key()));
        let (mut lifecycle, mut has_failed) = (Lifecycle::default(), false);
        take()?;
        for (index, call) in TRACED.into_iter().enumerate() {
            if call == Verb::Start && has_failed {
                continue;
            }
            let began = Instant::now();
            lifecycle.calls[index] = Some(match probe.call(call, self.scheduler.timeouts().of(call))? {
                Ok(()) => Ok(began.elapsed()),
                // A bad image is likelier than a defect, and no case could run.
                Err(error) if call == Verb::Create => return Err(error.into()),
                Err(error) => Err(error.to_string()),
            });
            has_failed |= matches!(lifecycle.calls[index], Some(Err(_)));
            probe.await_controller();
            lifecycle.trace[index] = take()?;
        }
        Ok(lifecycle)
    }

    /// Tries to cut the session of one sandbox, and returns the reason if this lane cannot.
    pub(crate) fn why_no_session_can_be_cut(&self) -> Option<String> {
        let tried = self.with_new_sandbox(|probe| {
            probe.call(Verb::Create, Timeouts::untraced(self.options.settle).of(Verb::Create))??;
            Ok(probe.cut_session().err())
        });
        // If no sandbox can be created, the trace and the cases say so.
        tried.ok().flatten().map(|error| ui::describe(&error.into()))
    }

    fn with_new_sandbox<T>(&self, job: impl FnOnce(&Probe) -> Result<T>) -> Result<T> {
        let probe = self.scheduler.probes.probe()?;
        let result = job(&probe);
        self.scheduler.remove(&probe);
        result
    }
}
