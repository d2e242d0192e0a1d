//! Whose a loopback connection is, for the ports whose clients cannot show a credential.

#[cfg(target_os = "linux")]
mod diagnostics;

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::net::{SocketAddr, SocketAddrV4};
use std::path::PathBuf;

/// The kernel hands a table out in pieces, and may skip a line while other sockets come and go.
const READS: usize = 3;

/// The client's end of a connection.
#[derive(Clone, Copy, Debug)]
pub struct Peer {
    /// That of its socket. Only Linux tells.
    inode: Option<u64>,
}

impl Peer {
    /// `None` unless the connection from `client` to `server` was opened by this user, or by root.
    ///
    /// Only Linux tells. Elsewhere every connection counts as this user's.
    pub fn of_this_user(client: io::Result<SocketAddr>, server: io::Result<SocketAddr>) -> Option<Self> {
        if !cfg!(target_os = "linux") {
            return Some(Self { inode: None });
        }
        let (Ok(SocketAddr::V4(client)), Ok(SocketAddr::V4(server))) = (client, server) else { return None };
        #[cfg(target_os = "linux")]
        let asked = diagnostics::owner(client, server);
        #[cfg(not(target_os = "linux"))]
        let asked = None;
        let (user, inode) = asked.or_else(|| owner_in_the_tables(client, server))?;
        (user == 0 || user == rustix::process::geteuid().as_raw()).then_some(Self { inode: Some(inode) })
    }

    /// The id of a process that has the socket open. The newest are tried first.
    pub fn process(self) -> Option<u32> {
        let socket = PathBuf::from(format!("socket:[{}]", self.inode?));
        let names = fs::read_dir("/proc").ok()?.flatten().map(|entry| entry.file_name());
        let pids = Vec::from_iter(names.filter_map(|name| name.to_str()?.parse::<u32>().ok()));
        pids.into_iter().rfind(|pid| {
            let mut files = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
            files.any(|file| fs::read_link(file.path()).is_ok_and(|target| target == socket))
        })
    }
}

/// Whether the connection from `client` to `server` is [this user's](Peer::of_this_user).
pub fn is_from_this_user(client: io::Result<SocketAddr>, server: io::Result<SocketAddr>) -> bool {
    Peer::of_this_user(client, server).is_some()
}

/// For a kernel that has no socket diagnostics. Reading a table takes about a hundred times as long.
fn owner_in_the_tables(client: SocketAddrV4, server: SocketAddrV4) -> Option<(u32, u64)> {
    let [client, server] =
        [client, server].map(|end| format!("{:08X}:{:04X}", u32::from_ne_bytes(end.ip().octets()), end.port()));
    // A client may reach an IPv4 address through an IPv6 socket.
    let mut tables = ["/proc/net/tcp", "/proc/net/tcp6"].into_iter().cycle().take(2 * READS);
    tables.find_map(|table| owner(BufReader::new(File::open(table).ok()?), &client, &server))
}

/// The user and the inode. A socket that its process has closed is listed as root's, without an inode. It has no owner.
fn owner(table: impl BufRead, client: &str, server: &str) -> Option<(u32, u64)> {
    let mapped = format!("{:016X}{:08X}", 0, u32::from_ne_bytes([0, 0, 0xff, 0xff]));
    let is = |listed: &str, end: &str| listed.strip_prefix(&mapped).unwrap_or(listed) == end;
    table.lines().map_while(Result::ok).find_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, from, to, _, _, _, _, uid, _, inode, ..] if is(from, client) && is(to, server) && inode != "0" => {
            uid.parse().ok().zip(inode.parse().ok())
        }
        _ => None,
    })
}

#[cfg(all(test, target_os = "linux", target_endian = "little"))]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn the_owner_is_that_of_the_clients_end_while_that_is_open() {
        let table = "
            0: 0100007F:0050 0100007F:9001 01 0:0 0:0 0  1000 0 71 1
            1: 0100007F:9001 0100007F:0050 01 0:0 0:0 0 65534 0 72 1
            2: 0100007F:9002 0100007F:0050 05 0:0 0:0 0     0 0  0 1
            3: 0000000000000000FFFF00000100007F:9003 0000000000000000FFFF00000100007F:0050 01 0:0 0:0 0 7 0 73 1";
        let owners = [1, 2, 3, 4].map(|port| owner(table.as_bytes(), &format!("0100007F:900{port}"), "0100007F:0050"));
        assert_eq!(owners, [Some((65534, 72)), None, Some((7, 73)), None]);
    }

    #[test]
    fn a_connection_is_this_users_only_if_the_kernel_lists_it() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let peer = Peer::of_this_user(client.local_addr(), listener.local_addr()).unwrap();
        assert_eq!(peer.process(), Some(std::process::id()));
        assert!(!is_from_this_user(Ok(([127, 0, 0, 1], 1).into()), listener.local_addr()));
    }
}
