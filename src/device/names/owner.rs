//! Who owns a service: the process that has bound its abstract Unix socket, which tells whoever
//! connects the endpoint's address. The kernel frees such a socket when its holder dies, and scopes
//! it like the TCP port: to the network namespace.

use std::io::{self, ErrorKind, Read};

use socket2::{Domain, SockAddr, Socket, Type};

use crate::ffi::os::fork::Private;
use crate::proto::addr::UdAddr;
use crate::proto::names::Name;

fn open(port: u16, service: u16) -> io::Result<(Private<Socket>, SockAddr)> {
    let socket = Private::open(|| Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None))?;
    Ok((socket, SockAddr::unix(format!("\0rustverbs/{port}/{service}"))?))
}

/// Keeps others from owning `service`. It has an owner once the socket listens.
pub fn bind(port: u16, service: u16) -> io::Result<Private<Socket>> {
    let (socket, address) = open(port, service)?;
    socket.bind(&address)?;
    Ok(socket)
}

/// The socket on which the owner will answer, or none if there is no owner. `WouldBlock` means an
/// owner that has left many unanswered.
pub fn ask(port: u16, service: u16) -> io::Result<Option<Private<Socket>>> {
    let (socket, address) = open(port, service)?;
    match socket.connect(&address) {
        Err(error) if error.kind() == ErrorKind::ConnectionRefused => Ok(None),
        result => result.map(|()| Some(socket)),
    }
}

/// Reads the answer. An owner that has closed meanwhile gives none.
pub fn answer(mut socket: &Socket, service: u16) -> io::Result<Option<Name>> {
    let mut bytes = [0; UdAddr::LEN];
    match socket.read(&mut bytes) {
        Ok(UdAddr::LEN) => {
            Ok(Some(Name { service: service.into(), addr: UdAddr::from_bytes(&bytes) }))
        }
        Err(error) if super::is_transient(&error) => Err(error),
        _ => Ok(None),
    }
}
