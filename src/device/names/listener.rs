//! The host's name listener. It blocks on nothing, so no client can delay another.

use std::io::{self, ErrorKind, Read};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use libc::pollfd;
use socket2::{Domain, Socket, Type};

use super::local;
use super::table::Table;
use crate::base::log::log;
use crate::ffi::os::fork::Private;
use crate::ffi::os::poll::readable;
use crate::proto::names::{Flaw, MAX_LEN, Name, NameRequest, Reply};

/// Connections whose request is still awaited. Each takes one of the program's descriptors.
const MAX_CLIENTS: usize = 128;
/// From its arrival, however slowly a client trickles.
const MAX_IDLE: Duration = Duration::from_secs(2);
/// Without descriptors `accept` fails and the socket stays readable, which would spin.
const STARVED_PAUSE: Duration = Duration::from_millis(100);

type Names = Table<Box<dyn Fn(u16) -> bool>>;

pub struct Listener {
    socket: Private<Socket>,
    /// Declared after the socket, so that the port is free when it wakes the followers.
    _beacon: Option<Private<Socket>>,
    names: Names,
    /// Oldest first.
    clients: Vec<Client>,
    paused_until: Option<Instant>,
}

impl Listener {
    /// Fails with `AddrInUse` if another process serves the host.
    pub fn start(port: u16) -> io::Result<Self> {
        let socket = match listen((Ipv6Addr::UNSPECIFIED, port).into()) {
            Err(error) if error.kind() != ErrorKind::AddrInUse => {
                listen((Ipv4Addr::UNSPECIFIED, port).into())
            }
            result => result,
        }?;
        Ok(Self {
            socket,
            // Followers that find no beacon poll instead.
            _beacon: local::light_beacon(port).ok(),
            names: Table::new(Box::new(move |service| local::has_owner(port, service))),
            clients: Vec::new(),
            paused_until: None,
        })
    }

    /// A request from this process.
    pub fn apply(&mut self, request: NameRequest) -> Option<Name> {
        self.names.apply(request)
    }

    /// What to wait for before the next [`Self::serve`], and for how long.
    pub fn awaits(&self) -> (impl Iterator<Item = pollfd>, Option<Instant>) {
        let accepting = self.paused_until.is_none().then_some(&self.socket);
        let sockets = self.clients.iter().map(|client| &client.socket).chain(accepting);
        let expiry = self.clients.first().map(|client| client.deadline);
        let deadline = expiry.into_iter().chain(self.paused_until).min();
        (sockets.map(|socket| readable(socket.as_raw_fd())), deadline)
    }

    /// `inputs` are those of [`Self::awaits`].
    pub fn serve(&mut self, inputs: &[pollfd]) {
        let now = Instant::now();
        let mut ready = inputs.iter().map(|input| input.revents != 0);
        self.clients.retain_mut(|client| {
            let waiting = ready.next() != Some(true) || client.advance(&mut self.names);
            waiting && now < client.deadline
        });
        self.paused_until.take_if(|until| *until <= now);
        if ready.next() == Some(true) {
            self.admit(now);
        }
    }

    fn admit(&mut self, now: Instant) {
        let socket = match Private::open(|| Ok(self.socket.accept()?.0)) {
            Ok(socket) => socket,
            Err(error) => {
                if !super::is_transient(&error) && error.kind() != ErrorKind::ConnectionAborted {
                    self.paused_until = Some(now + STARVED_PAUSE);
                }
                return;
            }
        };
        let mut client = Client { socket, bytes: [0; MAX_LEN], len: 0, deadline: now + MAX_IDLE };
        // A request that came with its connection needs no place.
        if client.socket.set_nonblocking(true).is_err() || !client.advance(&mut self.names) {
            return;
        }
        if self.clients.len() < MAX_CLIENTS {
            self.clients.push(client);
        } else {
            log!(FI_LOG_INFO, FI_LOG_CORE, "name client refused: {MAX_CLIENTS} others are silent");
        }
    }
}

fn listen(addr: SocketAddr) -> io::Result<Private<Socket>> {
    let socket =
        Private::open(|| Socket::new(Domain::for_address(addr), Type::STREAM.nonblocking(), None))?;
    if addr.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    socket.bind(&addr.into())?;
    // The kernel lowers this to `somaxconn`.
    socket.listen(i32::MAX)?;
    Ok(socket)
}

struct Client {
    socket: Private<Socket>,
    bytes: [u8; MAX_LEN],
    len: usize,
    deadline: Instant,
}

impl Client {
    /// Reads what has come, and carries out a whole request. True while more is awaited.
    fn advance(&mut self, names: &mut Names) -> bool {
        match (&*self.socket).read(&mut self.bytes[self.len..]) {
            Ok(0) => return false,
            Ok(count) => self.len += count,
            Err(error) => return super::is_transient(&error),
        }
        match NameRequest::decode(&self.bytes[..self.len]) {
            Err(flaw) => return flaw == Flaw::Incomplete,
            Ok(query @ NameRequest::Query(_)) => {
                // A reply fits any socket's buffer, and a client that has left needs none.
                let reply = Reply(names.apply(query)).encode();
                let _ = self.socket.send_with_flags(&reply, libc::MSG_NOSIGNAL);
            }
            Ok(change) if self.is_local() => _ = names.apply(change),
            Ok(_) => log!(FI_LOG_INFO, FI_LOG_CORE, "ignored a name change from another host"),
        }
        false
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
