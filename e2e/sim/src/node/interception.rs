//! Sends a process's connections to the Pod's proxy without its knowing, as OpenShell 0.1 does.
//!
//! A seccomp filter hands each `connect` to this process; see seccomp_unotify(2). It is no boundary:
//! loopback is left alone, and so is whatever is sent without a `connect`.

#![expect(unsafe_code, reason = "no safe wrapper has seccomp's notifications")]

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tokio::process::{Child, Command};
use tokio::runtime::Handle;

use crate::behaviour::HOST;

const DNS_PORT: u16 = 53;
const PROXY_TIMEOUT: Duration = Duration::from_secs(10);

/// Starts `command`, and answers its connects until it and all its children have gone.
pub(super) fn spawn(command: &mut Command, proxy: SocketAddr) -> Result<Child> {
    let runtime = Handle::current();
    // A filter holds for the thread that installs it, and for what that starts.
    let filtered = || {
        let (_runtime, listener) = (runtime.enter(), install_filter().context("could not install a seccomp filter")?);
        anyhow::Ok((command.spawn()?, listener))
    };
    let joined = std::thread::scope(|scope| scope.spawn(filtered).join());
    let (child, listener) = joined.map_err(|_| anyhow!("the spawn panicked"))??;
    std::thread::spawn(move || serve(&listener, proxy));
    Ok(child)
}

fn install_filter() -> io::Result<OwnedFd> {
    let step = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ, 1, libc::SYS_connect as u32),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_USER_NOTIF),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    let (mode, flags) = (libc::SECCOMP_SET_MODE_FILTER, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER);
    // SAFETY: `program` and `steps` outlive the call, and its result is a descriptor that nothing else owns.
    unsafe {
        libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1_usize, 0_usize, 0_usize, 0_usize);
        match libc::syscall(libc::SYS_seccomp, mode, flags, &raw const program) {
            -1 => Err(io::Error::last_os_error()),
            listener => Ok(OwnedFd::from_raw_fd(listener as i32)),
        }
    }
}

/// A request fails if its caller has gone meanwhile, and then there is nobody to tell.
fn serve(listener: &OwnedFd, proxy: SocketAddr) {
    let fd = listener.as_raw_fd();
    loop {
        let mut ready = libc::pollfd { fd, events: libc::POLLIN, revents: 0 };
        // SAFETY: all zeroes are a valid notification, and each call gets the type that it is defined for.
        let call = unsafe {
            let mut call: libc::seccomp_notif = std::mem::zeroed();
            libc::poll(&raw mut ready, 1, -1);
            if ready.revents & libc::POLLHUP != 0 {
                return;
            }
            if ready.revents == 0 || libc::ioctl(fd, libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut call) != 0 {
                continue;
            }
            call
        };
        let mut answer = libc::seccomp_notif_resp { id: call.id, val: 0, error: 0, flags: 0 };
        match connect(&call, proxy) {
            Ok(None) => answer.flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32,
            Ok(Some((tunnel, newfd_flags))) => {
                let (srcfd, newfd) = (tunnel.as_raw_fd() as u32, call.data.args[0] as u32);
                let flags = libc::SECCOMP_ADDFD_FLAG_SETFD as u32;
                let replace = libc::seccomp_notif_addfd { id: call.id, flags, srcfd, newfd, newfd_flags };
                // SAFETY: as above.
                unsafe { libc::ioctl(fd, libc::SECCOMP_IOCTL_NOTIF_ADDFD, &raw const replace) };
            }
            Err(error) => answer.error = -error.raw_os_error().unwrap_or(libc::EIO),
        }
        // SAFETY: as above.
        unsafe { libc::ioctl(fd, libc::SECCOMP_IOCTL_NOTIF_SEND, &raw mut answer) };
    }
}

/// A tunnel to take the place of the caller's socket, with that descriptor's flags. `None` lets the call go on.
fn connect(call: &libc::seccomp_notif, proxy: SocketAddr) -> io::Result<Option<(TcpStream, u32)>> {
    let Some(target) = destination(call)? else { return Ok(None) };
    if target.port() == DNS_PORT {
        return Err(io::Error::from_raw_os_error(libc::EACCES));
    }
    if target.ip().is_loopback() && target.ip() != HOST {
        return Ok(None);
    }
    let mut tunnel = TcpStream::connect(proxy)?;
    tunnel.set_read_timeout(Some(PROXY_TIMEOUT))?;
    write!(tunnel, "CONNECT {target} HTTP/1.1\r\n\r\n")?;
    // Byte by byte, because what follows the head is the caller's.
    let (mut head, mut byte) = (Vec::new(), [0]);
    while !head.ends_with(b"\r\n\r\n") {
        tunnel.read_exact(&mut byte)?;
        head.extend(byte);
    }
    if !head.starts_with(b"HTTP/1.1 200") {
        let is_denied = head.starts_with(b"HTTP/1.1 403");
        return Err(io::Error::from_raw_os_error(if is_denied { libc::EACCES } else { libc::ECONNREFUSED }));
    }
    let info = fs::read_to_string(format!("/proc/{}/fdinfo/{}", call.pid, call.data.args[0]))?;
    let flags = info.lines().find_map(|line| i32::from_str_radix(line.strip_prefix("flags:")?.trim(), 8).ok());
    let flags = flags.unwrap_or_default();
    tunnel.set_read_timeout(None)?;
    tunnel.set_nonblocking(flags & libc::O_NONBLOCK != 0)?;
    Ok(Some((tunnel, (flags & libc::O_CLOEXEC) as u32)))
}

/// The address that the caller has passed, if it is an IP address.
fn destination(call: &libc::seccomp_notif) -> io::Result<Option<SocketAddr>> {
    let mut address = [0; 24];
    let length = address.len().min(call.data.args[2] as u32 as usize);
    File::open(format!("/proc/{}/mem", call.pid))?.read_exact_at(&mut address[..length], call.data.args[1])?;
    let [family_0, family_1, port_0, port_1, a, b, c, d, v6 @ ..] = address;
    let ip = match u16::from_ne_bytes([family_0, family_1]).into() {
        libc::AF_INET => IpAddr::from([a, b, c, d]),
        libc::AF_INET6 => IpAddr::from(v6).to_canonical(),
        _ => return Ok(None),
    };
    Ok(Some((ip, u16::from_be_bytes([port_0, port_1])).into()))
}
