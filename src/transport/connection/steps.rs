//! The calls into rdma_cm and verbs that take a connection through its handshake, and end it.

use super::{Attached, Inner};
use crate::base::error::{Error, Result};
use crate::base::log::refuse;
use crate::base::settings;
use crate::device::abilities::Abilities;
use crate::ffi::sys;
use crate::ffi::verbs::cm::{Id, Offer};
use crate::proto::addr::SockAddr;
use crate::proto::connection::State;
use crate::proto::private_data;
use crate::transport::channel;

impl Inner {
    /// The identifier; if there is none yet, a new one bound to a source of `peer`'s family. That
    /// keeps the route on this connection's device.
    pub(super) fn bound_id(&mut self, peer: Option<SockAddr>) -> Result<&Id> {
        if self.id.is_none() {
            let format = peer.map(SockAddr::format);
            let mut sources = self.handshake()?.opening.sources.iter().copied();
            let source = sources.find(|source| format.is_none_or(|ours| ours == source.format()));
            let mut source = source.unwrap_or(SockAddr::wildcard(format.unwrap_or_default()));
            // The kernel takes the partition from the source.
            if let (SockAddr::Ib(source), Some(SockAddr::Ib(peer))) = (&mut source, peer)
                && peer.pkey != 0
            {
                source.pkey = peer.pkey;
            }
            self.id = Some(channel::bound(self.channel()?.as_deref(), source)?);
        }
        self.id()
    }

    pub(super) fn resolve_route(&self) -> Result<()> {
        let (device, ours) = (self.id()?.device()?, self.device.context().name());
        if device != ours {
            return Err(refuse!(
                FI_LOG_EP_CTRL,
                Error::NODEV,
                "the peer is reached through {device}, but this endpoint's domain is {ours}"
            ));
        }
        self.id()?.resolve_route()
    }

    pub(super) fn offer<'a>(&'a self, private_data: &'a [u8]) -> Result<Offer<'a>> {
        let Attached { qp, shared_receive, .. } = self.attached()?;
        Ok(Offer { qp, shared_receive: *shared_receive, private_data })
    }

    /// The private data of a request or an accept.
    pub(super) fn frame(&mut self, data: &[u8]) -> Result<Vec<u8>> {
        let mut frame = private_data::frame(data);
        if let Some((address, key)) = self.handshake()?.probe {
            private_data::add_probe(&mut frame, address, key);
        }
        Ok(frame)
    }

    pub(super) fn send_request(&mut self) -> Result<()> {
        let given = self.handshake()?.data.take();
        let mut data = self.frame(&given)?;
        if let local @ SockAddr::Ib(_) = self.id()?.local_address()? {
            let peer = self.id()?.peer_address()?;
            data = private_data::ib_request(local.port(), local.host().0, peer.host().0, &data);
        }
        self.id()?.connect(&self.offer(&data)?)?;
        self.awaits_stream = self.device.context().is_iwarp();
        Ok(())
    }

    /// Takes the QP to RTS, on the path and with the peer that rdma_cm has settled.
    pub(super) fn ready_qp(&self) -> Result<()> {
        let device = self.device.context().attr();
        let most = |limit: i32| limit.clamp(0, u8::MAX.into()) as u8;
        let Abilities { most_retries, .. } =
            Abilities::from_attr(device, self.device.context().is_iwarp());
        self.id()?.apply_ece(&self.attached()?.qp)?;
        for state in [sys::IBV_QPS_INIT, sys::IBV_QPS_RTR, sys::IBV_QPS_RTS] {
            let (mut attr, mask) = self.id()?.qp_attr(state)?;
            attr.max_dest_rd_atomic = attr.max_dest_rd_atomic.min(most(device.max_qp_rd_atom));
            attr.max_rd_atomic = attr.max_rd_atomic.min(most(device.max_qp_init_rd_atom));
            attr.retry_cnt = attr.retry_cnt.min(most_retries);
            attr.min_rnr_timer = settings::get().min_rnr_timer;
            self.attached()?.qp.modify(attr, mask)?;
        }
        Ok(())
    }

    /// Flushes the QP and tells the peer. Nothing more can be done about a call that fails here.
    pub(super) fn hang_up(&self) {
        let iwarp = self.device.context().is_iwarp();
        // An iWARP send completes once TCP has taken it, and the error state would reset the stream.
        let has_stream = iwarp && matches!(self.state, State::Accepting | State::Connected);
        if has_stream && self.id().and_then(Id::disconnect).is_ok() {
            return;
        }
        let _ = self.attached().and_then(|attached| attached.qp.set_state(sys::IBV_QPS_ERR));
        let Ok(id) = self.id() else { return };
        // Before the handshake is over, a rejection is the way to end it. On iWARP only the passive
        // side may send one, and the active side's `rdma_disconnect` would sleep.
        let rejects = if iwarp { self.state == State::Requested } else { id.disconnect().is_err() };
        if rejects {
            let _ = id.reject(&private_data::frame(&[]));
        }
    }
}
