//! Both ends of a lane's control socket, and of the explorer's.

use std::fs::Permissions;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::Path;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::model::faults::protocol::SOCKET_FILE;
use crate::{Error, Result};

/// Longer than the lane's own wait for a restarted gateway.
const REPLY_TIMEOUT: Duration = Duration::from_secs(360);

/// One connection. Dropping it ends every fault that was placed through it.
pub struct Control(BufReader<UnixStream>);

impl Control {
    /// Creates the socket in the lane's control `folder`.
    pub fn listen(folder: &Path) -> Result<UnixListener> {
        by_short_path(folder, |path| UnixListener::bind(path))
            .map_err(Error::io(format!("listen in {}", folder.display())))
    }

    /// Connects to the socket in the lane's control `folder`.
    pub fn connect(folder: &Path) -> Result<Self> {
        let path = folder.join(SOCKET_FILE);
        let connected = by_short_path(folder, |path| UnixStream::connect(path)).and_then(|stream| {
            stream.set_read_timeout(Some(REPLY_TIMEOUT))?;
            Ok(Self(BufReader::new(stream)))
        });
        connected.map_err(Error::io(format!("reach the lane at {} (is it still up?)", path.display())))
    }

    /// Sends `order` and returns the lane's reply.
    pub fn ask<T: DeserializeOwned>(&mut self, order: &impl Serialize) -> Result<T> {
        let reply: Result<T, String> =
            self.exchange(order).map_err(Error::io("hear from the lane's control socket"))?;
        reply.map_err(Error::Invalid)
    }

    fn exchange<T: DeserializeOwned>(&mut self, order: &impl Serialize) -> io::Result<T> {
        self.0.get_mut().write_all((serde_json::to_string(order)? + "\n").as_bytes())?;
        let mut line = String::new();
        self.0.read_line(&mut line)?;
        Ok(serde_json::from_str(&line)?)
    }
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
