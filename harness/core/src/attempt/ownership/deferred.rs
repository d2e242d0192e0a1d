//! Cleanups that a test defers as futures. They live only as long as its process.

use std::fmt::Display;
use std::pin::Pin;
use std::sync::mpsc;

use crate::util::deadline::Deadline;
use crate::util::threads::panic_message;
use crate::{Error, Result};

/// A future to run when the test ends.
pub struct Deferred {
    /// What it does, in words that complete "did not".
    pub(crate) what: String,
    future: Pin<Box<dyn Future<Output = Result<(), String>> + Send>>,
}

impl Deferred {
    pub fn new<T, E: Display>(what: String, future: impl Future<Output = Result<T, E>> + Send + 'static) -> Self {
        Self { what, future: Box::pin(async { future.await.map(drop).map_err(|error| error.to_string()) }) }
    }

    pub(crate) fn run(self, deadline: Deadline) -> Result<()> {
        run_on_own_runtime(self.future, deadline)
            .map_err(|cause| Error::Failed(format!("the deferred cleanup `{}` failed: {cause}", self.what)))
    }
}

fn run_on_own_runtime(
    cleanup: impl Future<Output = Result<(), String>> + Send + 'static,
    deadline: Deadline,
) -> Result<(), String> {
    let (sender, receiver) = mpsc::channel();
    let worker = std::thread::spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        // The timeout drops a cleanup that awaits for ever; the receiver's abandons one that blocks.
        let bounded = async { tokio::time::timeout(deadline.remaining(), cleanup).await.ok() };
        let _ =
            sender.send(runtime.map_or_else(|error| Some(Err(error.to_string())), |runtime| runtime.block_on(bounded)));
    });
    match receiver.recv_timeout(deadline.remaining()) {
        Ok(Some(result)) => result,
        Err(mpsc::RecvTimeoutError::Disconnected) => worker.join().map_err(|panic| panic_message(&*panic)),
        Ok(None) | Err(mpsc::RecvTimeoutError::Timeout) => Err(deadline.missed("it").to_string()),
    }
}
