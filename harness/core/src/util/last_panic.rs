//! The message of the panic that is unwinding this thread. A destructor has no other way to learn it.

use std::cell::RefCell;

thread_local! {
    static MESSAGE: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// A panic hook calls this.
pub fn note(message: String) {
    let _ = MESSAGE.try_with(|last| last.replace(Some(message)));
}

/// `None` unless this thread is unwinding.
pub(crate) fn current() -> Option<String> {
    MESSAGE.try_with(|last| last.borrow().clone()).ok()?.filter(|_| std::thread::panicking())
}
