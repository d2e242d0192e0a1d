//! The harness's work is blocking, so that `Drop` can do it. These helpers run it on other threads,
//! so that an async caller is not blocked, whichever runtime it uses.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;

const MOST_WORKERS: usize = 64;

/// Tells a job on another thread to stop.
#[derive(Clone, Debug, Default)]
pub struct Cancel(Arc<AtomicBool>);

impl Cancel {
    pub fn cancel(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    pub fn is_cancelled(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

struct CancelOnDrop(Cancel);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

/// Starts `job` on a thread of its own. Dropping the future raises the job's [`Cancel`].
pub fn off_thread<T, F>(job: F) -> impl Future<Output = T> + use<T, F>
where
    T: Send + 'static,
    F: FnOnce(Cancel) -> T + Send + 'static,
{
    let (sender, receiver) = tokio::sync::oneshot::channel();
    let cancel = Cancel::default();
    let armed = CancelOnDrop(cancel.clone());
    thread::spawn(move || sender.send(catch_unwind(AssertUnwindSafe(|| job(cancel)))).is_ok());
    async move {
        let _armed = armed;
        receiver.await.expect("the job always answers").unwrap_or_else(|panic| resume_unwind(panic))
    }
}

/// Maps `items` on several threads at once, keeping their order.
pub fn parallel<I: Send, T: Send>(items: impl IntoIterator<Item = I>, job: impl Fn(I) -> T + Sync) -> Vec<T> {
    let items: Vec<_> = items.into_iter().enumerate().collect();
    let (helpers, queue) = (1..items.len().min(MOST_WORKERS), Mutex::new(items.into_iter()));
    let results = Mutex::new(Vec::new());
    let work = || {
        for (index, item) in std::iter::from_fn(|| lock(&queue).next()) {
            let result = job(item);
            lock(&results).push((index, result));
        }
    };
    thread::scope(|scope| {
        helpers.for_each(|_| drop(scope.spawn(work)));
        work();
    });
    let mut results = std::mem::take(&mut *lock(&results));
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}

/// Runs two jobs at once.
pub fn both<A: Send, B>(first: impl FnOnce() -> A + Send, second: impl FnOnce() -> B) -> (A, B) {
    thread::scope(|scope| {
        let (first, second) = (scope.spawn(first), second());
        (first.join().unwrap_or_else(|panic| resume_unwind(panic)), second)
    })
}

/// Locks `mutex` even if its last holder panicked, which is when cleanup matters most.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The text of a caught panic.
pub fn panic_message(panic: &(dyn Any + Send)) -> String {
    let text = panic.downcast_ref::<String>().map(String::as_str).or_else(|| panic.downcast_ref().copied());
    format!("panicked: {}", text.unwrap_or("(no message)"))
}
