//! What the C library knows of this host: its interfaces, services and routes.

use std::ffi::{CStr, CString};
use std::net::{SocketAddr, UdpSocket};
use std::os::fd::AsRawFd;
use std::{io, ptr, slice};

use crate::base::error::{Error, Result};
use crate::proto::addr::SockAddr;

/// One IP address of an interface that is up.
pub struct Interface {
    pub name: String,
    pub addr: SockAddr,
    pub loopback: bool,
}

pub fn interfaces() -> Result<Vec<Interface>> {
    let mut head = ptr::null_mut();
    // SAFETY: `head` is writable.
    if unsafe { libc::getifaddrs(&mut head) } != 0 {
        return Err(Error::last());
    }
    let mut found = Vec::new();
    let mut next = head;
    // SAFETY: the list, with its names and addresses, is valid until it is freed below.
    unsafe {
        while let Some(entry) = next.as_ref() {
            let has = |flag: i32| entry.ifa_flags & flag as u32 != 0;
            if let Ok(addr @ SockAddr::Ip(_)) = read_sockaddr(entry.ifa_addr)
                && has(libc::IFF_UP)
            {
                let name = CStr::from_ptr(entry.ifa_name).to_string_lossy().into_owned();
                found.push(Interface { name, addr, loopback: has(libc::IFF_LOOPBACK) });
            }
            next = entry.ifa_next;
        }
        libc::freeifaddrs(head);
    }
    Ok(found)
}

/// The port of a TCP service such as `http`.
pub fn service_port(name: &str) -> Option<u16> {
    let name = CString::new(name).ok()?;
    let mut found = ptr::null_mut();
    // SAFETY: `name` is terminated. On success there is at least one result, freed once read.
    unsafe {
        if libc::getaddrinfo(ptr::null(), name.as_ptr(), ptr::null(), &mut found) != 0 {
            return None;
        }
        let addr = read_sockaddr((*found).ai_addr);
        libc::freeaddrinfo(found);
        addr.ok().map(SockAddr::port)
    }
}

/// The local address that the routing table gives for `dest`. Connecting a UDP socket sends
/// nothing, so unlike `rdma_resolve_addr` this never waits for a peer.
pub fn route_source(mut dest: SocketAddr) -> Result<SockAddr> {
    let socket = UdpSocket::bind(if dest.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" })?;
    dest.set_port(dest.port().max(1));
    socket.connect(dest)?;
    Ok(SockAddr::Ip(socket.local_addr()?).with_port(0))
}

/// Whether a connection to `dest` stays on this host.
pub fn is_local(dest: SocketAddr) -> bool {
    let (ip, host) = (dest.ip().to_canonical(), SockAddr::Ip(dest).host());
    ip.is_loopback() || ip.is_unspecified() || route_source(dest).is_ok_and(|it| it.host() == host)
}

/// Of the sockets that share a port by `SO_REUSEPORT`, has the first get every connection. When
/// that one closes, another takes its place.
pub fn steer_to_first_listener(socket: &impl AsRawFd) -> io::Result<()> {
    let code = (libc::BPF_RET | libc::BPF_K) as u16;
    let mut return_zero = libc::sock_filter { code, jt: 0, jf: 0, k: 0 };
    let program = libc::sock_fprog { len: 1, filter: &raw mut return_zero };
    let (option, len) = (libc::SO_ATTACH_REUSEPORT_CBPF, size_of_val(&program) as libc::socklen_t);
    // SAFETY: the kernel copies the program, which is as long as it says.
    let status = unsafe {
        libc::setsockopt(
            socket.as_raw_fd(),
            libc::SOL_SOCKET,
            option,
            (&raw const program).cast(),
            len,
        )
    };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Reads a socket address whose length only its family tells. NULL is `FI_EINVAL`.
///
/// # Safety
/// `addr` is NULL or points at a whole address of the family that it starts with.
pub unsafe fn read_sockaddr(addr: *const libc::sockaddr) -> Result<SockAddr> {
    if addr.is_null() {
        return Err(Error::INVAL);
    }
    // SAFETY: every socket address starts with its family.
    let family = unsafe { addr.cast::<u16>().read_unaligned() };
    let len = SockAddr::len_of_family(family).ok_or(Error::INVAL)?;
    // SAFETY: the address is whole.
    SockAddr::from_bytes(unsafe { slice::from_raw_parts(addr.cast(), len) })
}
