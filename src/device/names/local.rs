//! The abstract Unix sockets by which a host's processes know of each other. The kernel frees
//! such a name when its holder dies, and scopes it like the TCP port: to the network namespace.

use std::io;

use socket2::{Domain, SockAddr, Socket, Type};

use crate::ffi::os::fork::Private;

fn open(kind: Type) -> io::Result<Private<Socket>> {
    Private::open(|| Socket::new(Domain::UNIX, kind.nonblocking(), None))
}

fn service_name(port: u16, service: u16) -> io::Result<SockAddr> {
    SockAddr::unix(format!("\0rustverbs/{port}/{service}"))
}

fn beacon_name(port: u16) -> io::Result<SockAddr> {
    SockAddr::unix(format!("\0rustverbs/{port}/listener"))
}

/// Owns `service` for as long as the socket is open.
pub fn own(port: u16, service: u16) -> io::Result<Private<Socket>> {
    let socket = open(Type::DGRAM)?;
    socket.bind(&service_name(port, service)?)?;
    Ok(socket)
}

/// In doubt there is one: a name is dropped only on proof.
pub fn has_owner(port: u16, service: u16) -> bool {
    let probe = || open(Type::DGRAM)?.connect(&service_name(port, service)?);
    !probe().is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
}

/// Held by the process that listens. It accepts nobody, so followers cost it no descriptors.
pub fn light_beacon(port: u16) -> io::Result<Private<Socket>> {
    let socket = open(Type::STREAM)?;
    socket.bind(&beacon_name(port)?)?;
    socket.listen(i32::MAX)?;
    Ok(socket)
}

/// A socket that becomes readable when the beacon closes.
pub fn watch_beacon(port: u16) -> io::Result<Private<Socket>> {
    let socket = open(Type::STREAM)?;
    socket.connect(&beacon_name(port)?)?;
    Ok(socket)
}
