//! Atomics, which the target's CPU performs: what the calls may ask for, and serving a peer's.

use super::engine::Engine;
use crate::base::error::{Error, Result};
use crate::base::settings;
use crate::ffi::sys;
use crate::proto::rdm::atomic::{Atomic, Class};
use crate::proto::rdm::wire::{AtomicCode, Packet, RemoteIov, TARGETS_LEN};

/// The most elements of one operation, since a request is one packet.
pub fn most_elements(class: Class, atomic: Atomic) -> usize {
    let vectors = if class == Class::Compare { 2 } else { 1 };
    (settings::get().rxm_buffer_size - TARGETS_LEN) / vectors / atomic.size()
}

impl Engine {
    #[inline(never)]
    pub fn serve_atomic(
        &mut self,
        index: u32,
        (id, code, targets): (u64, AtomicCode, &[RemoteIov]),
        inputs: &[u8],
    ) {
        let mut results = self.spares.take();
        let outcome = self.perform(code, targets, inputs, &mut results);
        let (class, status) = (code.class, outcome.map_or_else(|error| -error.number(), |()| 0));
        let fetched = if outcome.is_ok() && class != Class::Write { &results[..] } else { &[] };
        self.reply(index, Packet::AtomicReply { id, class, status }, fetched);
        self.spares.keep(results);
        if outcome.is_ok() && !targets.is_empty() {
            self.reporter.served(if class == Class::Write {
                sys::FI_REMOTE_WRITE
            } else {
                sys::FI_REMOTE_READ
            });
        }
    }

    /// Changes nothing unless every target is within its region's range and rights.
    fn perform(
        &self,
        code: AtomicCode,
        targets: &[RemoteIov],
        inputs: &[u8],
        results: &mut Vec<u8>,
    ) -> Result<()> {
        let AtomicCode { class, datatype, op } = code;
        let atomic = Atomic::new(class, datatype.into(), op.into()).ok_or(Error::OPNOTSUPP)?;
        let count = targets.iter().try_fold(0_u64, |sum, target| sum.checked_add(target.len));
        let count = count.filter(|&count| count <= most_elements(class, atomic) as u64);
        let (size, len) = (atomic.size(), count.ok_or(Error::MSGSIZE)? as usize * atomic.size());
        let operands =
            inputs.get(..if atomic.has_operand() { len } else { 0 }).ok_or(Error::INVAL)?;
        let compares = if class == Class::Compare {
            inputs.get(len..2 * len).ok_or(Error::INVAL)?
        } else {
            &[]
        };
        let access = match class {
            Class::Write => sys::FI_REMOTE_WRITE,
            _ if !atomic.has_operand() => sys::FI_REMOTE_READ,
            _ => sys::FI_REMOTE_READ | sys::FI_REMOTE_WRITE,
        };
        let registry = &self.domain.registry;
        let bytes = |target: &RemoteIov| target.len as usize * size;
        for target in targets.iter().skip(1) {
            registry.with_target(target.key, target.address, bytes(target), access, |_| ())?;
        }
        results.try_reserve_exact(len)?;
        results.resize(len, 0);
        let (mut operands, mut compares) = (operands.chunks(size), compares.chunks(size));
        let mut results = results.chunks_mut(size);
        for target in targets {
            registry.with_target(target.key, target.address, bytes(target), access, |memory| {
                for (offset, before) in (0..memory.len()).step_by(size).zip(&mut results) {
                    let (operand, compare) =
                        (operands.next().unwrap_or(&[]), compares.next().unwrap_or(&[]));
                    memory
                        .part(offset, size)
                        .update(before, |value| atomic.apply(value, operand, compare));
                }
            })?;
        }
        Ok(())
    }
}
