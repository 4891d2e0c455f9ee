//! Reads events from the eBPF ring buffers.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use anyhow::Result;
use aya::maps::{Map, MapData, RingBuf};
use fence_common::event::Event;

/// An event, and the arguments or name that follow it.
pub struct KernelEvent<'a> {
    pub event: Event,
    pub tail: &'a [u8],
}

/// One ring for the job's denials and one for all else, so that a flood of either loses none of the
/// other.
pub struct Rings {
    details: RingBuf<MapData>,
    denials: RingBuf<MapData>,
}

impl Rings {
    /// More events than both rings can hold.
    pub const CAPACITY: usize = 1 << 16;

    pub(super) fn new(details: OwnedFd, denials: OwnedFd) -> Result<Self> {
        Ok(Self {
            details: Map::RingBuf(MapData::from_fd(details)?).try_into()?,
            denials: Map::RingBuf(MapData::from_fd(denials)?).try_into()?,
        })
    }

    pub fn descriptors(&self) -> [BorrowedFd<'_>; 2] {
        [self.details.as_fd(), self.denials.as_fd()]
    }

    /// Calls `each` with about `limit` events at most. Returns whether both rings are now empty.
    pub fn drain(&mut self, limit: usize, mut each: impl FnMut(KernelEvent)) -> bool {
        let mut read = 0;
        while read < limit {
            let Some(denial) = self.denials.next() else {
                let left = limit - read;
                return drain_ring(&mut self.details, left, &mut each) < left;
            };
            // The events that say who was denied may still be in the other ring.
            read += 1 + drain_ring(&mut self.details, Self::CAPACITY, &mut each);
            if let Some(event) = decode(&denial) {
                each(event);
            }
        }
        false
    }
}

/// Returns how many events were read.
fn drain_ring(
    ring: &mut RingBuf<MapData>,
    limit: usize,
    each: &mut impl FnMut(KernelEvent),
) -> usize {
    for read in 0..limit {
        let Some(record) = ring.next() else {
            return read;
        };
        if let Some(event) = decode(&record) {
            each(event);
        }
    }
    limit
}

fn decode(record: &[u8]) -> Option<KernelEvent<'_>> {
    let (head, tail) = record.split_at_checked(size_of::<Event>())?;
    let event = bytemuck::pod_read_unaligned(head);
    Some(KernelEvent { event, tail })
}
