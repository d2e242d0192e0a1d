//! A limit on how many jobs run at once. They begin in the order in which they came.

use std::sync::{Condvar, Mutex, PoisonError};

use sandbox_harness_core::util::threads::lock;

pub struct Slots {
    tickets: Mutex<Tickets>,
    freed: Condvar,
}

struct Tickets {
    issued: usize,
    /// Every ticket below this may run.
    admitted: usize,
}

impl Slots {
    pub fn new(at_once: usize) -> Self {
        Self { tickets: Mutex::new(Tickets { issued: 0, admitted: at_once }), freed: Condvar::new() }
    }

    pub fn run<T>(&self, job: impl FnOnce() -> T) -> T {
        let mut tickets = lock(&self.tickets);
        let ours = tickets.issued;
        tickets.issued += 1;
        drop(
            self.freed.wait_while(tickets, |tickets| ours >= tickets.admitted).unwrap_or_else(PoisonError::into_inner),
        );
        scopeguard::defer! {
            lock(&self.tickets).admitted += 1;
            self.freed.notify_all();
        }
        job()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use sandbox_harness_core::util::deadline::Deadline;

    use super::*;

    #[test]
    fn jobs_that_wait_begin_in_the_order_in_which_they_came() {
        let (slots, order) = (&Slots::new(1), &Mutex::new(Vec::new()));
        std::thread::scope(|scope| {
            slots.run(|| {
                for job in 1..=8 {
                    scope.spawn(move || slots.run(|| lock(order).push(job)));
                    assert!(
                        Deadline::after(Duration::from_secs(60)).ticks().any(|()| lock(&slots.tickets).issued > job)
                    );
                }
                assert!(lock(order).is_empty());
            });
        });
        assert_eq!(*lock(order), Vec::from_iter(1..=8));
    }
}
