//! A passive endpoint: a listener that reports to an EQ.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::base::error::{Error, Result};
use crate::base::log::refuse;
use crate::info::{EpType, Info};
use crate::object::eq::Eq;
use crate::object::eq::sink::PassiveSink;
use crate::object::fabric::Fabric;
use crate::proto::addr::{Address, SockAddr};
use crate::transport::listener::{ListenOptions, Listener};

pub struct PassiveEndpoint {
    pub listener: Arc<Listener>,
    info: Arc<Info>,
    setup: Mutex<Setup>,
    fabric: Arc<Fabric>,
}

struct Setup {
    options: ListenOptions,
    sink: Option<Arc<PassiveSink>>,
}

impl PassiveEndpoint {
    pub fn open(fabric: &Arc<Fabric>, info: Info) -> Result<Self> {
        if info.ep.kind == Some(EpType::Dgram) || matches!(info.src, Some(Address::Ud(_))) {
            let error = Error::INVAL;
            return Err(refuse!(FI_LOG_EP_CTRL, error, "only FI_EP_MSG has passive endpoints"));
        }
        let listener = Listener::new(SockAddr::wildcard(info.addr_format));
        info.src.and_then(Address::socket).map_or(Ok(()), |source| listener.bind(source))?;
        let (type_of_service, local_only) = (info.type_of_service(), info.listens_locally());
        let options = ListenOptions { backlog: 0, type_of_service, local_only };
        let setup = Mutex::new(Setup { options, sink: None });
        Ok(Self { listener, info: Arc::new(info), setup, fabric: Arc::clone(fabric) })
    }

    /// Its events will name the handle at the address `fid`. Another EQ may replace the first, even
    /// while it listens, and gets the requests that have not been read.
    pub fn bind_eq(&self, eq: &Arc<Eq>, fid: usize) -> Result<()> {
        let bound = &mut self.setup.lock().sink;
        if bound.as_ref().is_some_and(|old| old.is_of(eq)) {
            return Ok(());
        }
        let sink = PassiveSink::new(eq, &self.info, fid, Arc::as_ptr(&self.fabric) as usize)?;
        self.listener.redirect(Arc::clone(&sink) as _)?;
        if let Some(old) = bound.replace(Arc::clone(&sink)) {
            old.pass_on(&sink);
        }
        Ok(())
    }

    pub fn set_name(&self, address: SockAddr) -> Result<()> {
        let options = &mut self.setup.lock().options;
        self.listener.bind(address)?;
        let first = self.info.src.and_then(Address::socket);
        options.local_only &= first.is_some_and(|first| first.host() == address.host());
        Ok(())
    }

    pub fn set_backlog(&self, backlog: i32) -> Result<()> {
        if backlog < 0 {
            return Err(refuse!(FI_LOG_EP_CTRL, Error::INVAL, "a backlog cannot be negative"));
        }
        self.setup.lock().options.backlog = backlog;
        Ok(())
    }

    pub fn listen(&self) -> Result<()> {
        let Setup { options, sink } = &*self.setup.lock();
        let refusal = || refuse!(FI_LOG_EP_CTRL, Error::NOEQ, "bind an EQ before fi_listen");
        self.listener.listen(sink.clone().ok_or_else(refusal)?, 0, *options)
    }
}

impl Drop for PassiveEndpoint {
    fn drop(&mut self) {
        self.listener.close();
    }
}
