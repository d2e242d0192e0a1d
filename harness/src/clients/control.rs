//! The client of a lane's control socket.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use serde::de::DeserializeOwned;

use crate::model::faults::protocol::{Order, SOCKET_FILE};
use crate::{Error, Result};

/// Longer than the lane's own wait for a restarted gateway.
const REPLY_TIMEOUT: Duration = Duration::from_secs(360);

/// One connection. Dropping it ends every fault that was placed through it.
pub struct Control(BufReader<UnixStream>);

impl Control {
    /// Connects to the socket in the lane's control `folder`.
    pub fn connect(folder: &Path) -> Result<Self> {
        let path = folder.join(SOCKET_FILE);
        let connected = UnixStream::connect(&path).and_then(|stream| {
            stream.set_read_timeout(Some(REPLY_TIMEOUT))?;
            Ok(Self(BufReader::new(stream)))
        });
        connected.map_err(Error::io(format!("reach the lane at {} (is it still up?)", path.display())))
    }

    /// Sends `order` and returns the lane's reply.
    pub fn ask<T: DeserializeOwned>(&mut self, order: &Order) -> Result<T> {
        let reply: Result<T, String> =
            self.exchange(order).map_err(Error::io("hear from the lane's control socket"))?;
        reply.map_err(Error::Invalid)
    }

    fn exchange<T: DeserializeOwned>(&mut self, order: &Order) -> io::Result<T> {
        self.0.get_mut().write_all((serde_json::to_string(order)? + "\n").as_bytes())?;
        let mut line = String::new();
        self.0.read_line(&mut line)?;
        Ok(serde_json::from_str(&line)?)
    }
}
