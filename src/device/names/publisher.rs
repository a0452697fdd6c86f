//! Keeps a process's names published, under whichever listener has the host's port.

use std::io::{self, Read};
use std::net::{Ipv4Addr, Ipv6Addr};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use socket2::Socket;

use super::server::Server;
use super::{TAKEOVER_PERIOD, client, is_transient};
use crate::base::error::{Error, Result};
use crate::base::log::{log, refuse};
use crate::ffi::os::fork::{Private, lock};
use crate::ffi::os::worker::Worker;
use crate::proto::names::table::{self, Ask};
use crate::proto::names::{Name, NameRequest};

/// How often names are checked under a listener that may lose them, or let others change them.
const CHECK_PERIOD: Duration = Duration::from_secs(1);

pub struct Publisher {
    /// Runs until this process has the port. It waits for other listeners, as the server must not.
    _follower: Option<Worker>,
    _thread: Worker,
    shared: Arc<Shared>,
}

struct Shared {
    server: Server,
    /// Held while talking to the listener, so that a withdrawn name is not registered again.
    talking: Mutex<()>,
}

impl Publisher {
    pub fn start(port: u16) -> io::Result<Self> {
        let shared = Arc::new(Shared { server: Server::new(port)?, talking: Mutex::default() });
        let (serving, following) = (Arc::clone(&shared), Arc::clone(&shared));
        let thread = Worker::start("rustverbs-names", move |stop| serving.server.run(&stop))?;
        let follow = |_| Worker::start("rustverbs-port", move |stop| following.follow(&stop));
        let follower = shared.server.listen().err().map(follow).transpose()?;
        Ok(Self { _follower: follower, _thread: thread, shared })
    }

    /// Returns once a query would find the name, unless the listener is out of reach.
    pub fn add(&self, name: Name, socket: Private<Socket>) -> Result<()> {
        let (Shared { server, talking }, service) = (&*self.shared, name.service);
        let _talking = lock(talking);
        let vacant = table::make_way(service, self.shared.listener());
        if vacant == Err(Error::ADDRINUSE) {
            return Err(refuse!(
                FI_LOG_EP_CTRL,
                Error::ADDRINUSE,
                "service {service} is in use by a stock verbs endpoint: choose another"
            ));
        }
        server.add(name, socket).map_err(|error| super::not_taken(service, error))?;
        // The endpoint still works by its address, and on this host by its service.
        if let Err(error) = vacant.and_then(|()| table::register(name, self.shared.listener())) {
            log!(
                FI_LOG_WARN,
                FI_LOG_EP_CTRL,
                "service {service} is not published yet: no name listener can start or answer on \
                 TCP port {} ({error}); free that port, or choose another with \
                 FI_RUSTVERBS_DGRAM_NAME_SERVER_PORT",
                server.port
            );
        }
        Ok(())
    }

    pub fn delete(&self, name: Name) {
        let _talking = lock(&self.shared.talking);
        self.shared.server.remove(name);
        if !self.shared.server.is_listening()
            && let Err(error) = self.shared.listener()(NameRequest::Delete(name))
        {
            log!(FI_LOG_INFO, FI_LOG_EP_CTRL, "cannot withdraw service {}: {error}", name.service);
        }
    }
}

impl Shared {
    fn listener(&self) -> impl Ask {
        let port = self.server.port;
        let host = [(Ipv6Addr::LOCALHOST, port).into(), (Ipv4Addr::LOCALHOST, port).into()];
        move |request| {
            // The port may have come free since the last request.
            let _ = self.server.listen();
            Ok(client::ask(&host, request, Duration::ZERO)?)
        }
    }

    fn follow(&self, mut stop: &UnixStream) {
        let _ = stop.set_read_timeout(Some(TAKEOVER_PERIOD));
        for round in 1.. {
            if !stop.read(&mut [0]).is_err_and(|error| is_transient(&error)) {
                return;
            }
            if self.server.listen().is_ok() {
                return;
            }
            if round % (CHECK_PERIOD.as_millis() / TAKEOVER_PERIOD.as_millis()) == 0 {
                // A listener that is out of reach is so for the other names too.
                let _ = (0..).try_for_each(|index| {
                    let _talking = lock(&self.talking);
                    table::register(self.server.name(index)?, self.listener()).ok()
                });
            }
        }
    }
}
