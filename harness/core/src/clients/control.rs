//! Both ends of a lane's control socket, and of the explorer's.
//!
//! Each request and each reply is one line of JSON. A reply repeats the id of its request, so several requests can be
//! open at once, and a reply that comes too late is never taken for another's.

use std::collections::HashMap;
use std::fs::Permissions;
use std::io::{self, BufRead, BufReader, Write};
use std::net::Shutdown;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::model::faults::protocol::SOCKET_FILE;
use crate::util::deadline::Deadline;
use crate::util::threads::lock;
use crate::{Error, Result};

/// Longer than the lane's own wait for a restarted gateway.
pub const REPLY_TIMEOUT: Duration = Duration::from_secs(360);
const CANCEL_INTERVAL: Duration = Duration::from_millis(50);
const OTHER_VERSION: &str = "the lane and the test are of different versions";

#[derive(Serialize, Deserialize)]
struct Message<T> {
    id: u64,
    body: T,
}

/// The error is a sentence for the user.
pub type Reply = Result<Value, String>;

/// Who is waiting for which reply. `None` once the connection has closed.
type Waiting = Mutex<Option<HashMap<u64, Sender<Reply>>>>;

/// One connection. Dropping it ends all that was begun through it, such as faults.
pub struct Control {
    stream: Mutex<UnixStream>,
    waiting: Arc<Waiting>,
    next_id: AtomicU64,
}

impl Control {
    /// Creates the socket in the lane's control `folder`.
    pub fn listen(folder: &Path) -> Result<UnixListener> {
        by_short_path(folder, |path| UnixListener::bind(path))
            .map_err(Error::io(format!("listen in {}", folder.display())))
    }

    /// Connects to the socket in the lane's control `folder`.
    pub fn connect(folder: &Path) -> Result<Self> {
        let path = folder.join(SOCKET_FILE);
        let connected = by_short_path(folder, |path| UnixStream::connect(path)).and_then(Self::over);
        connected.map_err(Error::io(format!("reach the lane at {} (is it still up?)", path.display())))
    }

    /// Uses a `stream` that is connected already.
    pub fn over(stream: UnixStream) -> io::Result<Self> {
        stream.set_write_timeout(Some(REPLY_TIMEOUT))?;
        let (replies, waiting) = (stream.try_clone()?, Arc::new(Mutex::new(Some(HashMap::new()))));
        let control = Self { stream: Mutex::new(stream), waiting: Arc::clone(&waiting), next_id: AtomicU64::new(0) };
        thread::spawn(move || hand_out(replies, &waiting));
        Ok(control)
    }

    /// Sends `order` and returns the reply.
    pub fn ask<T: DeserializeOwned>(&self, order: &impl Serialize) -> Result<T> {
        self.ask_until(order, Deadline::after(REPLY_TIMEOUT), || false)
    }

    /// Like [`ask`](Self::ask), but it waits until `deadline`, or until `give_up` says so.
    pub fn ask_until<T: DeserializeOwned>(
        &self,
        order: &impl Serialize,
        deadline: Deadline,
        mut give_up: impl FnMut() -> bool,
    ) -> Result<T> {
        let failed = || Error::io("hear from the lane's control socket");
        let (id, (sender, reply)) = (self.next_id.fetch_add(1, Ordering::Relaxed), mpsc::channel());
        lock(&self.waiting).as_mut().map(|waiting| waiting.insert(id, sender));
        send(&self.stream, id, order).map_err(failed())?;
        loop {
            match reply.recv_timeout(CANCEL_INTERVAL) {
                Ok(reply) => {
                    let value = reply.map_err(Error::Invalid)?;
                    return serde_json::from_value(value).map_err(|cause| failed()(cause.into()));
                }
                Err(RecvTimeoutError::Disconnected) => return Err(failed()(io::Error::other("it has closed"))),
                Err(RecvTimeoutError::Timeout) if deadline.passed() || give_up() => {
                    return Err(deadline.missed("the lane to answer").into());
                }
                Err(RecvTimeoutError::Timeout) => {}
            }
        }
    }
}

impl Drop for Control {
    fn drop(&mut self) {
        let _ = lock(&self.stream).shutdown(Shutdown::Both);
    }
}

/// Passes each reply to whoever is waiting for it.
fn hand_out(replies: UnixStream, waiting: &Waiting) {
    for line in BufReader::new(replies).lines().map_while(io::Result::ok) {
        let mut waiting = lock(waiting);
        let Some(waiting) = waiting.as_mut() else { return };
        match serde_json::from_str(&line) {
            Ok(Message { id, body }) => {
                waiting.remove(&id).into_iter().for_each(|asker| _ = asker.send(Reply::clone(&body)))
            }
            Err(_) => waiting.drain().for_each(|(_, asker)| _ = asker.send(Err(OTHER_VERSION.into()))),
        }
    }
    lock(waiting).take();
}

/// Answers the requests on `stream`, each on a thread of its own, until it closes. `closed` is then called at once, and
/// must make the answers that are still under way return.
pub fn serve<Q: DeserializeOwned + Send>(
    stream: UnixStream,
    answer: impl Fn(Q) -> Reply + Sync,
    closed: impl FnOnce(),
) {
    let Ok(requests) = stream.try_clone() else { return closed() };
    let (replies, answer) = (&Mutex::new(stream), &answer);
    thread::scope(|scope| {
        for line in BufReader::new(requests).lines().map_while(io::Result::ok) {
            let Ok(Message { id, body }) = serde_json::from_str::<Message<Value>>(&line) else {
                let _ = writeln!(lock(replies), "{}", json!(Reply::Err(OTHER_VERSION.into())));
                continue;
            };
            let reply = move || serde_json::from_value(body).map_err(|_| OTHER_VERSION.into()).and_then(answer);
            scope.spawn(move || send(replies, id, &reply()));
        }
        closed();
    });
}

fn send(stream: &Mutex<UnixStream>, id: u64, body: &impl Serialize) -> io::Result<()> {
    let line = serde_json::to_string(&Message { id, body })? + "\n";
    lock(stream).write_all(line.as_bytes())
}

/// A socket's path may have only about 100 bytes, so a longer `folder` is reached through a link in `/tmp`.
fn by_short_path<T>(folder: &Path, open: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let path = folder.join(SOCKET_FILE);
    if SocketAddr::from_pathname(&path).is_ok() {
        return open(&path);
    }
    let short = tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir_in("/tmp")?;
    let link = short.path().join("control");
    std::os::unix::fs::symlink(folder, &link)?;
    open(&link.join(SOCKET_FILE))
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    #[test]
    fn a_late_reply_is_not_taken_for_the_next_requests() {
        let ((ours, theirs), late) = (UnixStream::pair().unwrap(), Barrier::new(2));
        let answer = |word: String| {
            // The first answer comes only once the second request has arrived, and ahead of its answer.
            late.wait();
            thread::sleep(Duration::from_millis(if word == "second" { 100 } else { 0 }));
            Ok(json!(word))
        };
        thread::scope(|scope| {
            scope.spawn(|| serve(theirs, answer, || ()));
            let control = Control::over(ours).unwrap();
            assert!(control.ask_until::<String>(&"first", Deadline::after(Duration::ZERO), || false).is_err());
            assert_eq!(control.ask::<String>(&"second").unwrap(), "second");
        });
    }

    #[test]
    fn a_request_fails_at_once_when_the_other_end_goes() {
        let (ours, theirs) = UnixStream::pair().unwrap();
        let control = Control::over(ours).unwrap();
        thread::spawn(move || BufReader::new(theirs).lines().next());
        assert!(control.ask::<()>(&"anything").unwrap_err().to_string().ends_with("it has closed"));
    }
}
