//! Reads events from the eBPF ring buffer.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use anyhow::Result;
use aya::maps::{Map, MapData, RingBuf};
use fence_common::event::Event;

/// An event, and the arguments or name that follow it.
pub struct KernelEvent<'a> {
    pub event: Event,
    pub tail: &'a [u8],
}

pub struct Ring(RingBuf<MapData>);

impl Ring {
    pub(super) fn new(fd: OwnedFd) -> Result<Self> {
        Ok(Self(Map::RingBuf(MapData::from_fd(fd)?).try_into()?))
    }

    /// Calls `each` with at most `limit` events. Returns whether the ring buffer is now empty.
    pub fn drain(&mut self, limit: usize, mut each: impl FnMut(KernelEvent)) -> bool {
        for _ in 0..limit {
            let Some(record) = self.0.next() else {
                return true;
            };
            if let Some((head, tail)) = record.split_at_checked(size_of::<Event>()) {
                each(KernelEvent {
                    event: bytemuck::pod_read_unaligned(head),
                    tail,
                });
            }
        }
        false
    }
}

impl AsFd for Ring {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
