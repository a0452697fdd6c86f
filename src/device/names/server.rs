//! The thread that answers for a process's services, and serves the host's TCP port when that is
//! free or its user's. It blocks on nothing, so no client can delay another.

use std::io::{self, ErrorKind};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use rustix::event::epoll;
use socket2::Socket;

use super::listener::Listener;
use crate::base::log::log;
use crate::ffi::os::fork::{Private, lock};
use crate::proto::names::Name;

/// Without descriptors `accept` fails and the socket stays readable, which would spin.
const STARVED_PAUSE: Duration = Duration::from_millis(100);

/// The sockets that the thread sleeps on. Unlike `poll`, epoll keeps none of them open, so a name
/// or the port is free as soon as its socket is dropped.
pub struct Sockets(Private<OwnedFd>);

impl Sockets {
    pub fn watch(&self, socket: impl AsFd) -> io::Result<()> {
        let token = epoll::EventData::new_u64(socket.as_fd().as_raw_fd() as u64);
        Ok(epoll::add(&*self.0, socket, token, epoll::EventFlags::IN)?)
    }

    pub fn ignore(&self, socket: impl AsFd) {
        let _ = epoll::delete(&*self.0, socket);
    }
}

pub struct Server {
    pub port: u16,
    sockets: Sockets,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Oldest first.
    owned: Vec<(Name, Private<Socket>)>,
    listener: Option<Listener>,
}

impl Server {
    pub fn new(port: u16) -> io::Result<Self> {
        let sockets = Sockets(Private::open(|| Ok(epoll::create(epoll::CreateFlags::CLOEXEC)?))?);
        Ok(Self { port, sockets, state: Mutex::default() })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// Starts answering with `name` on its service's socket.
    pub fn add(&self, name: Name, socket: Private<Socket>) -> io::Result<()> {
        let owned = &mut self.state().owned;
        owned.try_reserve(1)?;
        // The kernel lowers this to `somaxconn`.
        socket.listen(i32::MAX)?;
        self.sockets.watch(&*socket)?;
        owned.push((name, socket));
        Ok(())
    }

    pub fn remove(&self, name: Name) {
        self.state().owned.retain(|(owned, _)| *owned != name);
    }

    /// The names in the order of their adding.
    pub fn name(&self, index: usize) -> Option<Name> {
        Some(self.state().owned.get(index)?.0)
    }

    pub fn is_listening(&self) -> bool {
        self.state().listener.is_some()
    }

    /// Fails while another program, or another user, has the port.
    pub fn listen(&self) -> io::Result<()> {
        let listener = &mut self.state().listener;
        if listener.is_none() {
            *listener = Some(Listener::start(self.port, &self.sockets)?);
        }
        Ok(())
    }

    /// Returns once `stop` is readable.
    pub fn run(&self, stop: &UnixStream) {
        if let Err(error) = self.sockets.watch(stop) {
            return log!(FI_LOG_WARN, FI_LOG_CORE, "cannot answer for services: {error}");
        }
        let mut deadline: Option<Instant> = None;
        loop {
            let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            let timeout = left.and_then(|left| left.try_into().ok());
            let mut events = [MaybeUninit::uninit(); 16];
            let waited = epoll::wait(&*self.sockets.0, &mut events, timeout.as_ref());
            let mut starved = false;
            for event in waited.iter().flat_map(|(ready, _)| ready.iter()) {
                match { event.data }.u64() as RawFd {
                    ready if ready == stop.as_raw_fd() => return,
                    ready => starved |= self.serve(ready).is_err_and(|error| is_lasting(&error)),
                }
            }
            deadline = self.state().listener.as_mut().and_then(Listener::expire);
            if starved {
                std::thread::sleep(STARVED_PAUSE);
            }
        }
    }

    /// `ready` may have been closed since, or be another socket's by now: no call here waits.
    fn serve(&self, ready: RawFd) -> io::Result<()> {
        let State { owned, listener } = &mut *self.state();
        if let Some((name, socket)) = owned.iter().find(|(_, socket)| socket.as_raw_fd() == ready) {
            // An address fits any socket's buffer, and a client that has left needs none.
            let _ = socket.accept()?.0.send_with_flags(&name.addr.to_bytes(), libc::MSG_NOSIGNAL);
        } else if let Some(listener) = listener {
            listener.serve(ready, &self.sockets, owned.first().map(|(name, _)| *name))?;
        }
        Ok(())
    }
}

fn is_lasting(error: &io::Error) -> bool {
    !super::is_transient(error) && error.kind() != ErrorKind::ConnectionAborted
}
