//! rdma_cm event channels and identifiers. The QP is ours, never the identifier's, so that it can
//! exist before a route does.

use std::ffi::{CStr, c_void};
use std::os::fd::RawFd;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrayvec::ArrayVec;

use super::qp::Qp;
use super::{checked, created};
use crate::base::error::{Error, Result};
use crate::ffi::os::cancel;
use crate::ffi::os::poll::set_nonblocking;
use crate::ffi::sys;
use crate::proto::addr::{Gid, SockAddr, UdAddr};

const RESOLVE_TIMEOUT_MS: i32 = 2000;

thread_safe!(Channel, Id);

pub struct Channel(NonNull<sys::rdma_event_channel>);

/// An event, copied out and acknowledged.
pub struct Event {
    /// The token of the identifier that it concerns; for a request, the listener's.
    pub token: usize,
    /// `RDMA_CM_EVENT_*`.
    pub kind: u32,
    pub status: i32,
    pub private_data: ArrayVec<u8, { u8::MAX as usize }>,
    /// The new identifier that a connection request brings.
    pub request: Option<Id>,
    /// The address of a multicast group that has been joined.
    pub group: Option<UdAddr>,
}

impl Channel {
    pub fn new() -> Result<Arc<Self>> {
        // SAFETY: no arguments.
        let channel = Self(created(|| unsafe { sys::rdma_create_event_channel() })?);
        set_nonblocking(channel.fd())?;
        Ok(Arc::new(channel))
    }

    pub fn fd(&self) -> RawFd {
        // SAFETY: the channel is open, and its descriptor never changes.
        unsafe { (*self.0.as_ptr()).fd }
    }

    /// The next event, if one is waiting.
    pub fn next(self: &Arc<Self>) -> Option<Event> {
        let mut raw = ptr::null_mut();
        // SAFETY: the channel is open. The event, its data and its identifiers stay valid until
        // it is acknowledged, and its kind says which member of `param` is set.
        unsafe {
            checked(sys::rdma_get_cm_event(self.0.as_ptr(), &mut raw)).ok()?;
            let sys::rdma_cm_event { id, listen_id, event: kind, status, ref param } = *raw;
            let is_request = kind == sys::RDMA_CM_EVENT_CONNECT_REQUEST;
            let is_connected = (*id).qp_type != sys::IBV_QPT_UD;
            let data = param.conn.private_data.cast::<u8>();
            let event = Event {
                token: (*if is_request { listen_id } else { id }).context as usize,
                kind,
                status,
                private_data: if is_connected && !data.is_null() {
                    std::slice::from_raw_parts(data, param.conn.private_data_len.into())
                        .iter()
                        .copied()
                        .collect()
                } else {
                    ArrayVec::new()
                },
                request: NonNull::new(id).filter(|_| is_request).map(|id| Id::adopt(id, self)),
                group: (kind == sys::RDMA_CM_EVENT_MULTICAST_JOIN).then(|| UdAddr {
                    gid: Gid(param.ud.ah_attr.grh.dgid.raw),
                    qpn: UdAddr::MULTICAST_QPN,
                    lid: param.ud.ah_attr.dlid,
                    sl: param.ud.ah_attr.sl,
                    ..UdAddr::default()
                }),
            };
            sys::rdma_ack_cm_event(raw);
            Some(event)
        }
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        // SAFETY: its identifiers kept it alive, so none is left.
        unsafe { sys::rdma_destroy_event_channel(self.0.as_ptr()) }
    }
}

/// What both sides of a connection pass to rdma_cm.
pub struct Offer<'a> {
    pub qp: &'a Qp,
    pub shared_receive: bool,
    pub private_data: &'a [u8],
}

/// An `rdma_cm_id`.
pub struct Id {
    raw: NonNull<sys::rdma_cm_id>,
    /// Names the identifier in events. Unlike its address, it is never reused.
    token: usize,
    channel: Arc<Channel>,
}

fn new_token() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// Calls `call` with `address` as a `struct sockaddr`.
fn with_sockaddr<T>(address: SockAddr, call: impl FnOnce(*mut libc::sockaddr) -> T) -> T {
    call(ptr::from_mut(&mut address.to_storage()).cast())
}

/// `None` if the device has no such options.
fn ece_of(qp: &Qp) -> Option<sys::ibv_ece> {
    let mut ece = sys::ibv_ece::default();
    // SAFETY: the QP is open.
    (unsafe { sys::ibv_query_ece(qp.raw(), &mut ece) } == 0 && ece.vendor_id != 0).then_some(ece)
}

impl Id {
    pub fn new(channel: &Arc<Channel>, port_space: u32) -> Result<Self> {
        let (mut raw, token) = (ptr::null_mut(), new_token());
        let context = token as *mut c_void;
        // SAFETY: the channel is open, and the context is never dereferenced.
        checked(unsafe { sys::rdma_create_id(channel.0.as_ptr(), &mut raw, context, port_space) })?;
        Ok(Self { raw: created(|| raw)?, token, channel: Arc::clone(channel) })
    }

    /// # Safety
    /// `raw` is the new identifier of a connection request on `channel`, and has no other owner.
    unsafe fn adopt(raw: NonNull<sys::rdma_cm_id>, channel: &Arc<Channel>) -> Self {
        let token = new_token();
        // SAFETY: the identifier is open.
        unsafe { (*raw.as_ptr()).context = token as *mut c_void };
        Self { raw, token, channel: Arc::clone(channel) }
    }

    pub fn token(&self) -> usize {
        self.token
    }

    /// Makes one call into librdmacm on this identifier. A read of a CQ can lead here, and each
    /// is a cancellation point.
    fn call(&self, call: impl FnOnce(*mut sys::rdma_cm_id) -> i32) -> Result<()> {
        cancel::disabled(|| checked(call(self.raw.as_ptr())))
    }

    /// Sends the identifier's events, those waiting included, to `channel`.
    pub fn migrate(&mut self, channel: &Arc<Channel>) -> Result<()> {
        if !Arc::ptr_eq(&self.channel, channel) {
            // SAFETY: the identifier and the channel are open.
            self.call(|id| unsafe { sys::rdma_migrate_id(id, channel.0.as_ptr()) })?;
            self.channel = Arc::clone(channel);
        }
        Ok(())
    }

    pub fn bind(&self, address: SockAddr) -> Result<()> {
        with_sockaddr(address, |address| {
            // SAFETY: the identifier is open, and the address outlives the call.
            self.call(|id| unsafe { sys::rdma_bind_addr(id, address) })
        })
    }

    pub fn listen(&self, backlog: i32) -> Result<()> {
        // SAFETY: the identifier is open.
        self.call(|id| unsafe { sys::rdma_listen(id, backlog) })
    }

    pub fn set_type_of_service(&self, mut tos: u8) -> Result<()> {
        let (level, name) = (sys::RDMA_OPTION_ID as i32, sys::RDMA_OPTION_ID_TOS as i32);
        let value = ptr::from_mut(&mut tos).cast();
        // SAFETY: the identifier is open, and the option is one byte long.
        self.call(|id| unsafe { sys::rdma_set_option(id, level, name, value, 1) })
    }

    pub fn resolve_address(&self, peer: SockAddr) -> Result<()> {
        // SAFETY: the identifier is open, and the address outlives the call.
        with_sockaddr(peer, |peer| unsafe {
            self.call(|id| sys::rdma_resolve_addr(id, ptr::null_mut(), peer, RESOLVE_TIMEOUT_MS))
        })
    }

    pub fn resolve_route(&self) -> Result<()> {
        // SAFETY: the identifier is open.
        self.call(|id| unsafe { sys::rdma_resolve_route(id, RESOLVE_TIMEOUT_MS) })
    }

    /// The attributes, and their mask, that take a QP to `qp_state` on this connection.
    pub fn qp_attr(&self, qp_state: u32) -> Result<(sys::ibv_qp_attr, u32)> {
        let (mut attr, mut mask) = (sys::ibv_qp_attr { qp_state, ..Default::default() }, 0);
        // SAFETY: the identifier is open.
        self.call(|id| unsafe { sys::rdma_init_qp_attr(id, &mut attr, &mut mask) })?;
        Ok((attr, mask as u32))
    }

    /// Enhanced connection establishment, by which mlx5 devices agree on such things as adaptive
    /// routing: has the request, or the reply, carry the options that `qp` has now.
    fn offer_ece(&self, qp: &Qp) -> Result<()> {
        let Some(mut ours) = ece_of(qp) else { return Ok(()) };
        // SAFETY: the identifier is open.
        self.call(|id| unsafe { sys::rdma_set_local_ece(id, &mut ours) })
    }

    /// Gives `qp` the options that the peer offered. They take effect at its next transition.
    pub fn apply_ece(&self, qp: &Qp) -> Result<()> {
        let Some(mut ours) = ece_of(qp) else { return Ok(()) };
        let mut theirs = sys::ibv_ece::default();
        // SAFETY: the identifier and the QP are open.
        let applied = unsafe {
            self.call(|id| sys::rdma_get_remote_ece(id, &mut theirs))?;
            ours.options = if theirs.vendor_id == ours.vendor_id { theirs.options } else { 0 };
            checked(sys::ibv_set_ece(qp.raw(), &mut ours))
        };
        applied.or_else(|error| if error == Error::OPNOTSUPP { Ok(()) } else { Err(error) })
    }

    pub fn connect(&self, offer: &Offer<'_>) -> Result<()> {
        let mut parameters = sys::rdma_conn_param { retry_count: 15, ..offer.parameters() };
        self.offer_ece(offer.qp)?;
        // SAFETY: the identifier is open, and the private data outlives the call.
        self.call(|id| unsafe { sys::rdma_connect(id, &mut parameters) })
    }

    pub fn accept(&self, offer: &Offer<'_>) -> Result<()> {
        self.offer_ece(offer.qp)?;
        // SAFETY: the identifier is open, and the private data outlives the call.
        self.call(|id| unsafe { sys::rdma_accept(id, &mut offer.parameters()) })
    }

    pub fn reject(&self, data: &[u8]) -> Result<()> {
        let (data, len) = (data.as_ptr().cast(), data.len() as u8);
        // SAFETY: the identifier is open, and the pointer and the length describe `data`.
        match self.call(|id| unsafe { sys::rdma_reject(id, data, len) }) {
            // The peer has given up already, which comes to the same.
            Err(Error::INVAL) => Ok(()),
            result => result,
        }
    }

    /// Completes the handshake on the active side, once the QP is ready.
    pub fn establish(&self) -> Result<()> {
        // SAFETY: the identifier is open.
        self.call(|id| unsafe { sys::rdma_establish(id) })
    }

    pub fn disconnect(&self) -> Result<()> {
        // SAFETY: the identifier is open.
        self.call(|id| unsafe { sys::rdma_disconnect(id) })
    }

    /// Joins a multicast group until the identifier is destroyed.
    pub fn join(&self, group: SockAddr) -> Result<()> {
        // SAFETY: the identifier is open, and the address outlives the call.
        with_sockaddr(group, |group| unsafe {
            self.call(|id| sys::rdma_join_multicast(id, group, ptr::null_mut()))
        })
    }

    pub fn local_address(&self) -> Result<SockAddr> {
        SockAddr::from_bytes(&self.addresses()[0])
    }

    pub fn peer_address(&self) -> Result<SockAddr> {
        SockAddr::from_bytes(&self.addresses()[1])
    }

    fn addresses(&self) -> [[u8; size_of::<libc::sockaddr_storage>()]; 2] {
        // SAFETY: the identifier is open, and its route starts with these two addresses.
        unsafe { (&raw const (*self.raw.as_ptr()).route.addr).cast::<[_; 2]>().read() }
    }

    /// Our GID and the peer's, on InfiniBand and RoCE.
    pub fn path(&self) -> Option<(Gid, Gid)> {
        // SAFETY: the identifier is open and owns its paths, and a GID is plain bytes.
        unsafe {
            let route = &(*self.raw.as_ptr()).route;
            let path = route.path_rec.as_ref().filter(|_| route.num_paths > 0)?;
            Some((Gid(path.sgid.raw), Gid(path.dgid.raw)))
        }
    }

    /// The name of the device that the identifier is bound to.
    pub fn device(&self) -> Result<String> {
        // SAFETY: the identifier is open, and librdmacm keeps its device open meanwhile.
        unsafe {
            let context = (*self.raw.as_ptr()).verbs.as_ref().ok_or(Error::NODEV)?;
            let name = created(|| sys::ibv_get_device_name(context.device).cast_mut())?;
            Ok(CStr::from_ptr(name.as_ptr()).to_string_lossy().into_owned())
        }
    }
}

impl Drop for Id {
    fn drop(&mut self) {
        // SAFETY: the identifier is open, and `Channel::next` leaves no event unacknowledged. It is
        // freed even if the call fails, so there can be no second try.
        let _ = self.call(|id| unsafe { sys::rdma_destroy_id(id) });
    }
}

impl Offer<'_> {
    /// Stock's values: as many reads in flight as the device allows, and endless RNR retries.
    fn parameters(&self) -> sys::rdma_conn_param {
        sys::rdma_conn_param {
            private_data: self.private_data.as_ptr().cast(),
            private_data_len: self.private_data.len() as u8,
            responder_resources: sys::RDMA_MAX_RESP_RES as u8,
            initiator_depth: sys::RDMA_MAX_INIT_DEPTH as u8,
            flow_control: 1,
            retry_count: 0,
            rnr_retry_count: 7,
            srq: self.shared_receive.into(),
            qp_num: self.qp.number(),
        }
    }
}
