//! A limit on how many jobs run at once. Urgent ones go first, and otherwise they begin in the order in which they came.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::{Condvar, Mutex, PoisonError};

use sandbox_harness_core::util::threads::lock;

pub struct Slots {
    all: usize,
    queue: Mutex<Queue>,
    changed: Condvar,
}

#[derive(Default)]
struct Queue {
    taken: usize,
    issued: usize,
    /// How many slots each needs and whether it is urgent, then its ticket.
    waiting: BTreeSet<(Reverse<(usize, bool)>, usize)>,
}

/// Dropping it lets the next job begin.
pub struct Slot<'a> {
    of: &'a Slots,
    count: usize,
}

impl Slots {
    pub fn new(all: usize) -> Self {
        Self { all, queue: Mutex::default(), changed: Condvar::new() }
    }

    pub fn one(&self, is_urgent: bool) -> Slot<'_> {
        self.take(1, is_urgent)
    }

    /// For a job that has to run alone. Such jobs go before all others, so that they share one wait for the slots to empty.
    pub fn all(&self) -> Slot<'_> {
        self.take(self.all, true)
    }

    fn take(&self, count: usize, is_urgent: bool) -> Slot<'_> {
        let mut queue = lock(&self.queue);
        let ours = (Reverse((count, is_urgent)), queue.issued);
        queue.issued += 1;
        queue.waiting.insert(ours);
        let must_wait = |queue: &mut Queue| queue.waiting.first() != Some(&ours) || queue.taken + count > self.all;
        let mut queue = self.changed.wait_while(queue, must_wait).unwrap_or_else(PoisonError::into_inner);
        queue.waiting.remove(&ours);
        queue.taken += count;
        self.changed.notify_all();
        Slot { of: self, count }
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        lock(&self.of.queue).taken -= self.count;
        self.of.changed.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use sandbox_harness_core::util::deadline::Deadline;

    use super::*;

    #[test]
    fn jobs_that_wait_begin_by_urgency_and_then_in_the_order_in_which_they_came() {
        let (slots, order) = (&Slots::new(1), &Mutex::new(Vec::new()));
        std::thread::scope(|scope| {
            let _all = slots.all();
            for job in 1..=8 {
                scope.spawn(move || {
                    let _slot = slots.one(job % 3 == 0);
                    lock(order).push(job);
                });
                assert!(Deadline::after(Duration::from_secs(60)).ticks().any(|()| lock(&slots.queue).issued > job));
            }
            assert!(lock(order).is_empty());
        });
        assert_eq!(*lock(order), [3, 6, 1, 2, 4, 5, 7, 8]);
    }

    #[test]
    fn a_job_that_runs_alone_goes_before_an_urgent_one_that_came_earlier() {
        let (slots, order) = (&Slots::new(2), &Mutex::new(Vec::new()));
        std::thread::scope(|scope| {
            let _all = slots.all();
            for (job, is_alone) in [(1, false), (2, true)] {
                scope.spawn(move || {
                    let _slot = if is_alone { slots.all() } else { slots.one(true) };
                    lock(order).push(job);
                });
                assert!(Deadline::after(Duration::from_secs(60)).ticks().any(|()| lock(&slots.queue).issued > job));
            }
        });
        assert_eq!(*lock(order), [2, 1]);
    }
}
