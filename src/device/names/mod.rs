//! Datagram addresses by node and service: stock's name protocol, with ownership added.
//! `docs/name-service.md` describes both.

#![forbid(unsafe_code)]

mod client;
mod listener;
mod owner;
mod publisher;
mod server;

use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use self::publisher::Publisher;
use crate::base::error::{Error, Result};
use crate::base::log::log;
use crate::base::settings;
use crate::ffi::os::fork::{Origin, PerProcess, lock};
use crate::ffi::os::host;
use crate::proto::addr::UdAddr;
use crate::proto::names::{Name, NameRequest};

/// An owner that takes longer to answer may be stopped.
const OWNER_TIMEOUT: Duration = Duration::from_millis(250);
/// How often an owner tries for a port that another user or program has.
const TAKEOVER_PERIOD: Duration = Duration::from_millis(50);

/// Runs while the process owns a service.
static PUBLISHER: PerProcess<Mutex<Weak<Publisher>>> = PerProcess::new();

/// A service that is owned and published until this drops.
pub struct Publication {
    name: Name,
    /// None with the name server turned off.
    publisher: Option<(Origin, Arc<Publisher>)>,
}

impl Drop for Publication {
    fn drop(&mut self) {
        if let Some((_, publisher)) = self.publisher.take_if(|(origin, _)| origin.is_here()) {
            publisher.delete(self.name);
        }
    }
}

/// Takes `addr.service`, which is not 0, for `addr`. Any host can resolve it once this returns.
pub fn claim(addr: UdAddr) -> Result<Publication> {
    let settings = settings::get();
    let (port, service, name) = (settings.name_server_port, addr.service, Name::of(addr));
    if !settings.use_name_server {
        log!(FI_LOG_INFO, FI_LOG_EP_CTRL, "the name server is off: service {service} is unlisted");
        return Ok(Publication { name, publisher: None });
    }
    let socket = owner::bind(port, service).map_err(|error| not_taken(service, error))?;
    let publisher = publisher(port).map_err(|error| not_taken(service, error))?;
    publisher.add(name, socket)?;
    Ok(Publication { name, publisher: Some((Origin::here(), publisher)) })
}

fn not_taken(service: impl Display, error: io::Error) -> Error {
    let cause: &dyn Display = match error.kind() {
        ErrorKind::AddrInUse => &"it is in use on this host: choose another",
        _ => &error,
    };
    log!(FI_LOG_WARN, FI_LOG_EP_CTRL, "cannot take service {service}: {cause}");
    error.into()
}

fn publisher(port: u16) -> io::Result<Arc<Publisher>> {
    let mut running = lock(PUBLISHER.get());
    if let Some(publisher) = running.upgrade() {
        return Ok(publisher);
    }
    let publisher = Arc::new(Publisher::start(port)?);
    *running = Arc::downgrade(&publisher);
    Ok(publisher)
}

/// Asks `node` for the address of `service`, or with 0 of any service. Each failure is
/// `FI_ENODATA`, and logged only at the info level, since `fi_getinfo` may merely be trying.
pub fn query(node: &str, service: u16) -> Result<UdAddr> {
    let port = settings::get().name_server_port;
    let cause =
        match (node, port).to_socket_addrs().and_then(|at| find(at.as_slice(), port, service)) {
            Ok(Some(name)) => return Ok(name.addr),
            Ok(None) => "it has no such service".into(),
            Err(error) => format!("no name listener answers on TCP port {port} ({error})"),
        };
    log!(
        FI_LOG_INFO,
        FI_LOG_CORE,
        "cannot resolve service {service} on {node}: {cause}; a datagram endpoint must be enabled \
         there with that service"
    );
    Err(Error::NODATA)
}

fn find(node: &[SocketAddr], port: u16, service: u16) -> io::Result<Option<Name>> {
    /// So that a program that has no use for names waits for a listener only once.
    static WAITED_IN_VAIN: AtomicBool = AtomicBool::new(false);

    let request = NameRequest::Query(service.into());
    if node.first().is_some_and(|&address| host::is_local(address)) {
        let direct = ask_owner(port, service).ok().flatten();
        return direct
            .map_or_else(|| client::ask(node, request, Duration::ZERO), |name| Ok(Some(name)));
    }
    // The port is closed for a moment when it passes to another user.
    let grace = if WAITED_IN_VAIN.load(Relaxed) { Duration::ZERO } else { 4 * TAKEOVER_PERIOD };
    let answer = client::ask(node, request, grace);
    WAITED_IN_VAIN.store(answer.is_err(), Relaxed);
    answer
}

/// On its own host an owner is asked directly, whoever has the port.
fn ask_owner(port: u16, service: u16) -> io::Result<Option<Name>> {
    let Some(socket) = owner::ask(port, service)? else { return Ok(None) };
    socket.set_nonblocking(false)?;
    socket.set_read_timeout(Some(4 * OWNER_TIMEOUT))?;
    owner::answer(&socket, service)
}

/// Whether a socket call merely has nothing yet.
fn is_transient(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
}
