//! The host's name listener. It lists the names of stock endpoints, and asks the owner for any
//! other, so no request can change that name and the next listener needs nothing handed over.

use std::io::{self, ErrorKind, Read};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsRawFd, RawFd};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use socket2::{Domain, Socket, Type};

use super::server::Sockets;
use super::{OWNER_TIMEOUT, is_transient, owner};
use crate::base::log::log;
use crate::ffi::os::fork::Private;
use crate::ffi::os::host;
use crate::proto::names::table::Table;
use crate::proto::names::{ANY, Flaw, MAX_LEN, Name, NameRequest, Reply, Service};

/// Connections whose request, or its answer, is awaited. They take the program's descriptors.
const MAX_CLIENTS: usize = 128;
/// From its arrival, however slowly a client trickles.
const MAX_IDLE: Duration = Duration::from_secs(2);

pub struct Listener {
    socket: Private<Socket>,
    names: Names,
    clients: Vec<Client>,
}

struct Names {
    port: u16,
    listed: Table,
    /// What each owner last said, which stands while it is stopped. A new owner asks for its own
    /// name before `fi_enable` returns, and so replaces its predecessor's.
    answers: FxHashMap<u16, Name>,
}

struct Client {
    socket: Private<Socket>,
    bytes: [u8; MAX_LEN],
    len: usize,
    deadline: Instant,
    /// The service that it asks for, and the socket on which the owner will answer.
    owner: Option<(u16, Private<Socket>)>,
}

impl Listener {
    pub fn start(port: u16, sockets: &Sockets) -> io::Result<Self> {
        let mut clients = Vec::new();
        clients.try_reserve_exact(MAX_CLIENTS)?;
        let socket = match listen((Ipv6Addr::UNSPECIFIED, port).into()) {
            Err(error) if error.kind() != ErrorKind::AddrInUse => {
                listen((Ipv4Addr::UNSPECIFIED, port).into())
            }
            result => result,
        }?;
        sockets.watch(&*socket)?;
        let names = Names { port, listed: Table::default(), answers: FxHashMap::default() };
        Ok(Self { socket, names, clients })
    }

    /// Deals with a socket that is ready. `own` answers a query for any service.
    pub fn serve(&mut self, ready: RawFd, sockets: &Sockets, own: Option<Name>) -> io::Result<()> {
        let Self { socket, names, clients } = self;
        if ready != socket.as_raw_fd() {
            clients.retain_mut(|it| {
                it.awaited().as_raw_fd() != ready || it.advance(names, sockets, own)
            });
            return Ok(());
        }
        let socket = Private::open(|| Ok(socket.accept()?.0))?;
        socket.set_nonblocking(true)?;
        sockets.watch(&*socket)?;
        let deadline = Instant::now() + MAX_IDLE;
        let mut client = Client { socket, bytes: [0; MAX_LEN], len: 0, deadline, owner: None };
        if !client.advance(names, sockets, own) {
            return Ok(());
        }
        // A silent client gives way to one that has asked.
        if clients.len() == MAX_CLIENTS && client.owner.is_some() {
            clients.iter().position(|it| it.owner.is_none()).map(|silent| clients.remove(silent));
        }
        if clients.len() < MAX_CLIENTS {
            clients.push(client);
        } else {
            log!(FI_LOG_INFO, FI_LOG_CORE, "name client refused: {MAX_CLIENTS} others are waiting");
        }
        Ok(())
    }

    /// Drops the clients whose time is up, and says when the next one's is.
    pub fn expire(&mut self) -> Option<Instant> {
        let now = Instant::now();
        for client in self.clients.extract_if(.., |client| client.deadline <= now) {
            let last =
                client.owner.as_ref().and_then(|(service, _)| self.names.answers.get(service));
            last.inspect(|&&name| client.reply(Some(name)));
        }
        self.clients.iter().map(|client| client.deadline).min()
    }
}

/// Every owner of one user listens, so the port stays open while any of them lives.
fn listen(addr: SocketAddr) -> io::Result<Private<Socket>> {
    let socket =
        Private::open(|| Socket::new(Domain::for_address(addr), Type::STREAM.nonblocking(), None))?;
    if addr.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_reuse_port(true)?;
    socket.bind(&addr.into())?;
    socket.listen(i32::MAX)?;
    // Stock endpoints register once, so one listener must get every connection.
    host::steer_to_first_listener(&*socket)?;
    Ok(socket)
}

impl Names {
    fn ask_owner(&self, service: Service) -> io::Result<Option<(u16, Private<Socket>)>> {
        let Ok(service) = u16::try_from(service) else { return Ok(None) };
        Ok(owner::ask(self.port, service)?.map(|socket| (service, socket)))
    }
}

impl Client {
    fn awaited(&self) -> &Socket {
        self.owner.as_ref().map_or(&self.socket, |(_, socket)| socket)
    }

    /// Reads what has come, and acts on it. True while more is awaited.
    fn advance(&mut self, names: &mut Names, sockets: &Sockets, own: Option<Name>) -> bool {
        if let Some((service, socket)) = &self.owner {
            let Ok(name) = owner::answer(socket, *service) else { return true };
            if names.answers.try_reserve(1).is_ok() {
                names.answers.extend(name.map(|name| (*service, name)));
            }
            self.reply(name);
            return false;
        }
        match (&*self.socket).read(&mut self.bytes[self.len..]) {
            Ok(0) => return false,
            Ok(count) => self.len += count,
            Err(error) => return is_transient(&error),
        }
        match NameRequest::decode(&self.bytes[..self.len]) {
            Err(flaw) => return flaw == Flaw::Incomplete,
            // A process that has no name yet, or none left, has the client try again.
            Ok(NameRequest::Query(ANY)) => {
                _ = own.or(names.listed.find(ANY)).map(|name| self.reply(Some(name)))
            }
            Ok(NameRequest::Query(service)) => {
                return self.look_up(service, names, sockets).is_ok_and(|waits| waits);
            }
            Ok(_) if !self.is_local() => {
                log!(FI_LOG_INFO, FI_LOG_CORE, "ignored a name change from another host");
            }
            Ok(NameRequest::Delete(name)) => names.listed.delete(name),
            Ok(NameRequest::Add(name)) => {
                if matches!(names.ask_owner(name.service), Ok(None)) {
                    names.listed.add(name);
                }
            }
        }
        false
    }

    /// Replies, or else says that the owner has been asked. After a failure the client tries again.
    fn look_up(
        &mut self,
        service: Service,
        names: &mut Names,
        sockets: &Sockets,
    ) -> io::Result<bool> {
        let last = u16::try_from(service).ok().and_then(|service| names.answers.get(&service));
        match names.ask_owner(service) {
            Ok(Some((service, socket))) => {
                sockets.ignore(&*self.socket);
                sockets.watch(&*socket)?;
                self.owner = Some((service, socket));
                self.deadline = Instant::now() + last.map_or(MAX_IDLE, |_| OWNER_TIMEOUT);
                return Ok(true);
            }
            Ok(None) => {
                self.reply(names.listed.find(service));
                u16::try_from(service).ok().and_then(|service| names.answers.remove(&service));
            }
            Err(error) if is_transient(&error) && last.is_some() => self.reply(last.copied()),
            Err(error) => return Err(error),
        }
        Ok(false)
    }

    /// A reply fits any socket's buffer, and a client that has left needs none.
    fn reply(&self, name: Option<Name>) {
        let _ = self.socket.send_with_flags(&Reply(name).encode(), libc::MSG_NOSIGNAL);
    }

    /// A connection from a host to one of its own addresses comes from that address.
    fn is_local(&self) -> bool {
        let ip = |addr: io::Result<socket2::SockAddr>| -> Option<IpAddr> {
            Some(addr.ok()?.as_socket()?.ip().to_canonical())
        };
        ip(self.socket.peer_addr())
            .is_some_and(|peer| peer.is_loopback() || Some(peer) == ip(self.socket.local_addr()))
    }
}
