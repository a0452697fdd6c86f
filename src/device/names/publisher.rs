//! The thread that keeps a process's names published: it is the host's listener if nobody else
//! is, and otherwise follows that listener and stands ready to take over.

use std::io::{self, Read};
use std::net::{Ipv4Addr, Ipv6Addr};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::sync::Mutex;
use std::thread::sleep;
use std::time::{Duration, Instant};

use socket2::{SockRef, Socket};

use super::listener::Listener;
use super::table::{MAX_NAMES, publish};
use super::{client, local};
use crate::base::error::{Error, Result};
use crate::base::log::{log, refuse};
use crate::ffi::os::fork::{Private, lock};
use crate::ffi::os::poll::{poll, readable};
use crate::ffi::os::worker::Worker;
use crate::proto::names::{MAX_LEN, Name, NameRequest};

/// A follower with no beacon to watch looks again after a pause that doubles between these.
const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LAST_PAUSE: Duration = Duration::from_secs(1);
/// How long a new name waits for a listener that is changing hands.
const HANDOVER: Duration = Duration::from_millis(500);

/// The thread's handle. Orders go to it as requests, and an error number or 0 comes back.
pub struct Publisher(Mutex<Worker>);

impl Publisher {
    pub fn start(port: u16) -> io::Result<Self> {
        let work = move |orders| {
            let role = Role::Following { beacon: None };
            let mut post = Post { port, role, names: Vec::new(), retry: None, pause: FIRST_PAUSE };
            while post.step(&orders).is_ok() {}
        };
        Worker::start("rustverbs-names", work).map(Mutex::new).map(Self)
    }

    /// Returns once a query would find the name, unless the listener is out of reach.
    pub fn add(&self, name: Name) -> Result<()> {
        self.order(NameRequest::Add(name))
    }

    pub fn delete(&self, name: Name) -> Result<()> {
        self.order(NameRequest::Delete(name))
    }

    fn order(&self, request: NameRequest) -> Result<()> {
        let worker = lock(&self.0);
        send(worker.socket(), &request.encode())?;
        let mut status = [0; size_of::<i32>()];
        worker.socket().read_exact(&mut status)?;
        match i32::from_ne_bytes(status) {
            0 => Ok(()),
            number => Err(Error::new(number)),
        }
    }
}

/// One short message at a time always fits.
fn send(socket: &UnixStream, bytes: &[u8]) -> io::Result<usize> {
    SockRef::from(socket).send_with_flags(bytes, libc::MSG_NOSIGNAL)
}

enum Role {
    Listening(Listener),
    /// Stock's listener has no beacon.
    Following {
        beacon: Option<Private<Socket>>,
    },
}

/// The thread's own state.
struct Post {
    port: u16,
    role: Role,
    names: Vec<Name>,
    /// When to [`Self::settle`] again.
    retry: Option<Instant>,
    pause: Duration,
}

impl Post {
    /// Waits for one round of work and does it. Fails once the owner has hung up.
    fn step(&mut self, mut orders: &UnixStream) -> io::Result<()> {
        let mut inputs = vec![readable(orders.as_raw_fd())];
        let mut deadline = self.retry;
        match &self.role {
            Role::Listening(listener) => {
                let (sockets, expiry) = listener.awaits();
                inputs.extend(sockets);
                deadline = deadline.into_iter().chain(expiry).min();
            }
            Role::Following { beacon } => {
                inputs.extend(beacon.iter().map(|beacon| readable(beacon.as_raw_fd())))
            }
        }
        let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        // A failure leaves nothing ready, and the next round tries again.
        let _ = poll(&mut inputs, left);

        match &mut self.role {
            Role::Listening(listener) => listener.serve(&inputs[1..]),
            Role::Following { beacon } => {
                if inputs.get(1).is_some_and(|beacon| beacon.revents != 0) {
                    *beacon = None;
                    (self.retry, self.pause) = (Some(Instant::now()), FIRST_PAUSE);
                }
            }
        }
        if inputs[0].revents != 0 {
            let mut bytes = [0; MAX_LEN];
            orders.read_exact(&mut bytes)?;
            let result = match NameRequest::decode(&bytes) {
                Ok(NameRequest::Add(name)) => self.add(name),
                Ok(NameRequest::Delete(name)) => self.delete(name),
                _ => Err(Error::INVAL),
            };
            send(orders, &result.map_or_else(Error::number, |()| 0).to_ne_bytes())?;
        } else if self.retry.is_some_and(|retry| retry <= Instant::now()) {
            self.settle();
        }
        Ok(())
    }

    /// Finds out who listens, which may be this process, and gives that listener every name.
    fn settle(&mut self) {
        if let Role::Following { beacon: None } = self.role {
            self.role = match Listener::start(self.port) {
                Ok(listener) => Role::Listening(listener),
                Err(_) => Role::Following { beacon: local::watch_beacon(self.port).ok() },
            };
        }
        let mut settled = !matches!(self.role, Role::Following { beacon: None });
        for name in self.names.clone() {
            match self.publish(name) {
                Ok(()) => {}
                Err(Error::ADDRINUSE | Error::NOSPC) => settled = false,
                // The listener is out of reach, for the other names too.
                Err(_) => {
                    settled = false;
                    break;
                }
            }
        }
        self.retry = (!settled).then(|| Instant::now() + self.pause);
        self.pause = (self.pause * 2).min(LAST_PAUSE);
    }

    fn add(&mut self, name: Name) -> Result<()> {
        let (port, service) = (self.port, name.service);
        match self.publish_through_handover(name) {
            Ok(()) => {}
            Err(error @ Error::ADDRINUSE) => {
                return Err(refuse!(
                    FI_LOG_EP_CTRL,
                    error,
                    "service {service} is in use by a stock verbs endpoint: choose another"
                ));
            }
            Err(error @ Error::NOSPC) => {
                return Err(refuse!(
                    FI_LOG_EP_CTRL,
                    error,
                    "the name listener did not take service {service}: it holds at most \
                     {MAX_NAMES} names"
                ));
            }
            // The endpoint still works by its address.
            Err(error) => {
                log!(
                    FI_LOG_WARN,
                    FI_LOG_EP_CTRL,
                    "service {service} is not published yet: no name listener can start or answer \
                     on TCP port {port} ({error}); free that port, or choose another with \
                     FI_RUSTVERBS_DGRAM_NAME_SERVER_PORT"
                );
                self.retry.get_or_insert(Instant::now() + LAST_PAUSE);
            }
        }
        self.names.push(name);
        Ok(())
    }

    fn publish_through_handover(&mut self, name: Name) -> Result<()> {
        let deadline = Instant::now() + HANDOVER;
        loop {
            if let Role::Following { beacon: None } = self.role {
                self.settle();
            }
            let result = self.publish(name);
            match &mut self.role {
                Role::Following { beacon }
                    if result.is_err_and(|error| error != Error::ADDRINUSE)
                        && Instant::now() < deadline =>
                {
                    *beacon = None;
                    sleep(FIRST_PAUSE * 4);
                }
                _ => return result,
            }
        }
    }

    fn delete(&mut self, name: Name) -> Result<()> {
        self.names.retain(|kept| *kept != name);
        self.ask(NameRequest::Delete(name)).map(drop)
    }

    fn publish(&mut self, name: Name) -> Result<()> {
        publish(name, |request| self.ask(request))
    }

    fn ask(&mut self, request: NameRequest) -> Result<Option<Name>> {
        match &mut self.role {
            Role::Listening(listener) => Ok(listener.apply(request)),
            Role::Following { .. } => {
                let port = self.port;
                let host = [(Ipv6Addr::LOCALHOST, port).into(), (Ipv4Addr::LOCALHOST, port).into()];
                Ok(client::ask(&host, request)?)
            }
        }
    }
}
