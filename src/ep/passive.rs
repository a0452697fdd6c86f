//! A passive endpoint: a listener that reports to an EQ.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::base::error::{Error, Result};
use crate::base::log::refuse;
use crate::info::{EpType, Info};
use crate::object::eq::Eq;
use crate::object::fabric::Fabric;
use crate::proto::addr::{Address, SockAddr};
use crate::transport::listener::{ListenOptions, Listener};

pub struct PassiveEndpoint {
    pub listener: Arc<Listener>,
    info: Info,
    setup: Mutex<Setup>,
    fabric: Arc<Fabric>,
}

#[derive(Default)]
struct Setup {
    backlog: i32,
    eq: Option<Arc<Eq>>,
}

impl PassiveEndpoint {
    pub fn open(fabric: &Arc<Fabric>, info: Info) -> Result<Self> {
        if info.ep.kind == Some(EpType::Dgram) || matches!(info.src, Some(Address::Ud(_))) {
            let error = Error::INVAL;
            return Err(refuse!(FI_LOG_EP_CTRL, error, "only FI_EP_MSG has passive endpoints"));
        }
        let listener = Listener::new(SockAddr::wildcard(info.addr_format));
        info.src.and_then(Address::socket).map_or(Ok(()), |source| listener.bind(source))?;
        Ok(Self { listener, info, setup: Mutex::default(), fabric: Arc::clone(fabric) })
    }

    pub fn bind_eq(&self, eq: &Arc<Eq>) -> Result<()> {
        super::bind_once(&mut self.setup.lock().eq, eq, "EQ")
    }

    pub fn set_backlog(&self, backlog: i32) -> Result<()> {
        if backlog < 0 {
            return Err(refuse!(FI_LOG_EP_CTRL, Error::INVAL, "a backlog cannot be negative"));
        }
        self.setup.lock().backlog = backlog;
        Ok(())
    }

    /// Its events will name the handle at the address `fid`.
    pub fn listen(&self, fid: usize) -> Result<()> {
        let Setup { backlog, eq } = &*self.setup.lock();
        let refusal = || refuse!(FI_LOG_EP_CTRL, Error::NOEQ, "bind an EQ before fi_listen");
        let fabric = Arc::as_ptr(&self.fabric) as usize;
        let sink = eq.as_ref().ok_or_else(refusal)?.passive_sink(&self.info, fabric, false)?;
        let type_of_service = self.info.type_of_service();
        let options = ListenOptions { backlog: *backlog, type_of_service, local_only: false };
        self.listener.listen(sink, fid, options)
    }
}

/// Closing rejects the requests that have not been read.
impl Drop for PassiveEndpoint {
    fn drop(&mut self) {
        self.listener.close();
    }
}
