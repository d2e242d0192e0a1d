//! Asks Linux about one TCP socket, as `ss` does. The layouts are those of sock_diag(7).

use std::net::SocketAddrV4;

use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink, recv, send, socket_with};

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const NLM_F_REQUEST: u16 = 1;
/// `AF_INET` and `IPPROTO_TCP`, with no extensions.
const TCP_OVER_IPV4: [u8; 4] = [2, 6, 0, 0];
/// Every state, or any cookie.
const ANY: [u8; 4] = [0xff; 4];
const HEADER_BYTES: usize = 16;

/// Where a reply has each of these.
const KIND: usize = 4;
const PORTS: usize = 20;
const USER: usize = 80;
const INODE: usize = 84;

/// The user and the inode of the socket at `client` that is connected to `server`, while a process has it open.
pub fn owner(client: SocketAddrV4, server: SocketAddrV4) -> Option<(u32, u64)> {
    let ports = [client.port().to_be_bytes(), server.port().to_be_bytes()].concat();
    let [from, to] = [client, server].map(|end| [&end.ip().octets()[..], &[0; 12]].concat());
    let body = [&TCP_OVER_IPV4[..], &ANY, &ports, &from, &to, &[0; 4], &ANY, &ANY].concat();
    let length = u32::try_from(HEADER_BYTES + body.len()).ok()?.to_ne_bytes();
    let request =
        [&length[..], &SOCK_DIAG_BY_FAMILY.to_ne_bytes(), &NLM_F_REQUEST.to_ne_bytes(), &[0; 8], &body].concat();

    let kernel =
        socket_with(AddressFamily::NETLINK, SocketType::DGRAM, SocketFlags::CLOEXEC, Some(netlink::SOCK_DIAG)).ok()?;
    let mut reply = [0; 512];
    send(&kernel, &request, SendFlags::empty()).and_then(|_| recv(&kernel, &mut reply, RecvFlags::DONTWAIT)).ok()?;
    // Without such a connection, the kernel describes whatever listens on the client's port.
    let is_the_one =
        reply[KIND..].starts_with(&SOCK_DIAG_BY_FAMILY.to_ne_bytes()) && reply[PORTS..].starts_with(&ports);
    let number = |at: usize| reply[at..].first_chunk().copied().map(u32::from_ne_bytes);
    number(USER).zip(number(INODE).map(u64::from)).filter(|(_, inode)| is_the_one && *inode != 0)
}

#[cfg(test)]
mod tests {
    use std::net::{SocketAddr, TcpListener, TcpStream};

    use super::*;

    #[test]
    fn it_agrees_with_the_tables_and_takes_no_listener_for_a_client() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let stream = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let (Ok(SocketAddr::V4(client)), Ok(SocketAddr::V4(server))) = (stream.local_addr(), stream.peer_addr()) else {
            panic!()
        };
        assert_eq!(owner(client, server), Some(crate::owner_in_the_tables(client, server).unwrap()));
        assert_eq!(owner(server, SocketAddrV4::new(*client.ip(), 1)), None);
    }
}
