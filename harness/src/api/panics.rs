//! Catching a test's panic with its place in the source, and keeping secrets out of what it prints.

use std::any::Any;
use std::cell::Cell;
use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Once;

use futures_util::FutureExt;
use sandbox_harness_core::util::last_panic;
use sandbox_harness_core::util::redact::redact;
use sandbox_harness_core::util::threads::panic_message;

use crate::Error;

/// A caught panic, with the place in the source that raised it.
pub(super) struct Panic {
    pub(super) payload: Box<dyn Any + Send>,
    location: Option<String>,
}

impl Panic {
    pub(super) fn has_message(&self, expected: &str) -> bool {
        let owned = self.payload.downcast_ref::<String>().map(String::as_str);
        owned.or_else(|| self.payload.downcast_ref().copied()).unwrap_or_default().contains(expected)
    }
}

impl From<Panic> for Error {
    fn from(panic: Panic) -> Self {
        let place = panic.location.map(|location| format!("\n  at {location}")).unwrap_or_default();
        Self::Failed(format!("{}{place}", redact(&panic_message(&*panic.payload))))
    }
}

thread_local! {
    static LAST_PANIC_LOCATION: Cell<Option<String>> = const { Cell::new(None) };
    static IS_QUIET: Cell<bool> = const { Cell::new(false) };
}

/// Adds a panic hook in front of the existing one. It notes each panic's location, and prints a
/// message that holds a secret itself, because the existing hook would show that.
pub(super) fn mask_panics() {
    static HOOK: Once = Once::new();
    // A thread that is unwinding may not change the hook.
    if std::thread::panicking() {
        return;
    }
    HOOK.call_once(|| {
        let existing = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |info| {
            let location = info.location().map(ToString::to_string);
            let _ = LAST_PANIC_LOCATION.try_with(|last| last.set(location.clone()));
            if IS_QUIET.try_with(Cell::get) == Ok(true) {
                return;
            }
            let (message, thread) = (info.payload_as_str().unwrap_or_default(), std::thread::current());
            let place = location.as_ref().map(|location| format!("\n  at {location}")).unwrap_or_default();
            last_panic::note(format!("panicked: {message}{place}"));
            match redact(message) {
                masked if masked == message => existing(info),
                masked => eprintln!(
                    "\nthread '{}' panicked at {}:\n{masked}",
                    thread.name().unwrap_or("<unnamed>"),
                    location.unwrap_or_default()
                ),
            }
        }));
    });
}

/// Awaits `future` and catches its panic.
pub(super) async fn catch_panic<T>(future: impl Future<Output = T>) -> Result<T, Panic> {
    mask_panics();
    let result = AssertUnwindSafe(future).catch_unwind().await;
    result.map_err(|payload| Panic { payload, location: LAST_PANIC_LOCATION.take() })
}

/// As [`catch_panic`], but the panic is not printed. This is for a failure that will be tried again.
pub(super) async fn catch_panic_quietly<T>(future: impl Future<Output = T>) -> Result<T, Panic> {
    let mut caught = pin!(catch_panic(future));
    poll_fn(|context| {
        let was_quiet = IS_QUIET.replace(true);
        let polled = caught.as_mut().poll(context);
        IS_QUIET.set(was_quiet);
        polled
    })
    .await
}
