//! Datagram addresses by node and service: stock's name protocol, with ownership added.
//! `docs/name-service.md` describes both.

#![forbid(unsafe_code)]

mod client;
mod listener;
mod local;
mod publisher;
mod table;

use std::io::{self, ErrorKind};
use std::net::ToSocketAddrs;
use std::sync::{Arc, Mutex, Weak};

use socket2::Socket;

use self::publisher::Publisher;
use crate::base::error::{Error, Result};
use crate::base::log::{log, refuse};
use crate::base::settings;
use crate::ffi::os::fork::{Origin, PerProcess, Private, lock};
use crate::proto::addr::UdAddr;
use crate::proto::names::{Name, NameRequest};

/// Runs while the process has a claim.
static PUBLISHER: PerProcess<Mutex<Weak<Publisher>>> = PerProcess::new();

/// A service that is owned and published until this drops. Empty with the listener turned off.
pub struct Publication {
    _held: Option<Held>,
}

struct Held {
    name: Name,
    publisher: Arc<Publisher>,
    origin: Origin,
    _ownership: Private<Socket>,
}

impl Drop for Held {
    fn drop(&mut self) {
        if self.origin.is_here()
            && let Err(error) = self.publisher.delete(self.name)
        {
            let service = self.name.service;
            log!(FI_LOG_INFO, FI_LOG_EP_CTRL, "cannot withdraw service {service}: {error}");
        }
    }
}

/// Takes `addr.service`, which is not 0, for `addr`. Any host can resolve it once this returns.
pub fn claim(addr: UdAddr) -> Result<Publication> {
    let settings = settings::get();
    let (port, service) = (settings.name_server_port, addr.service);
    if !settings.use_name_server {
        log!(FI_LOG_INFO, FI_LOG_EP_CTRL, "the name server is off: service {service} is unlisted");
        return Ok(Publication { _held: None });
    }
    let failed = |error: io::Error| {
        let cause = match error.kind() {
            ErrorKind::AddrInUse => "it is in use on this host: choose another".into(),
            _ => error.to_string(),
        };
        refuse!(FI_LOG_EP_CTRL, error.into(), "cannot take service {service}: {cause}")
    };
    let ownership = local::own(port, service).map_err(failed)?;
    let publisher = publisher(port).map_err(failed)?;
    let name = Name::of(addr);
    publisher.add(name)?;
    Ok(Publication {
        _held: Some(Held { name, publisher, origin: Origin::here(), _ownership: ownership }),
    })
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
    let answer = (node, port)
        .to_socket_addrs()
        .and_then(|host| client::ask(host.as_slice(), NameRequest::Query(service.into())));
    let cause = match answer {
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

/// Whether a socket call merely has nothing yet.
fn is_transient(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
}
