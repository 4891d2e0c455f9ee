//! The helper's view of the job's sockets: which of them are to be ended.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use anyhow::Result;
use aya::maps::{HashMap, Map, MapData, RingBuf, SkStorage};
use bytemuck::Zeroable;
use fence_common::event::Cut;
use fence_common::socket::{SocketState, Standing};
use fence_common::table::{Grant, GrantKey};

use crate::sys::bpf::Plain;

const UNLESS_PRESENT: u64 = 1;

pub struct Cutter {
    requests: RingBuf<MapData>,
    sockets: SkStorage<MapData, Plain<SocketState>>,
    grants: HashMap<MapData, Plain<GrantKey>, Plain<Grant>>,
}

impl Cutter {
    pub(super) fn new(requests: Map, sockets: Map, grants: Map) -> Result<Self> {
        Ok(Self {
            requests: requests.try_into()?,
            sockets: sockets.try_into()?,
            grants: grants.try_into()?,
        })
    }

    /// The next connection that the kernel has asked to have ended.
    pub fn next_request(&mut self) -> Option<Cut> {
        bytemuck::try_pod_read_unaligned(&self.requests.next()?).ok()
    }

    /// Whether `socket` is a connection that the programs no longer let send.
    pub fn is_refused(&self, socket: &OwnedFd) -> bool {
        let Ok(Plain(state)) = self.sockets.get(socket, 0) else {
            return false;
        };
        match state.standing {
            Standing::REFUSED | Standing::CUT => true,
            Standing::OPEN | Standing::CHECKING if state.peer.target.is_tcp() => {
                let grant = self.grants.get(&Plain(state.peer), 0);
                grant.is_ok_and(|Plain(grant)| state.is_revoked(&grant))
            }
            _ => false,
        }
    }

    /// Marks a socket from before the attachment as the target's own.
    pub fn adopt(&mut self, socket: &OwnedFd, standing: Standing) {
        let state = SocketState {
            standing,
            ..SocketState::zeroed()
        };
        // Fails for a socket that the programs already know, which is as it should be.
        let _ = self.sockets.insert(socket, Plain(state), UNLESS_PRESENT);
    }
}

impl AsFd for Cutter {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.requests.as_fd()
    }
}
