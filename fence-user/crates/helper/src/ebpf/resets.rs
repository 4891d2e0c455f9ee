//! Reads the eBPF maps that say which of the job's connections must be reset.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use anyhow::Result;
use aya::maps::{HashMap, Map, MapData, RingBuf, SkStorage};
use bytemuck::Zeroable;
use fence_common::event::ResetRequest;
use fence_common::socket::{SocketState, Status};
use fence_common::table::{PeerKey, PeerStats};
use fence_sys::bpf::Plain;

const BPF_NOEXIST: u64 = 1;

pub struct Resetter {
    requests: RingBuf<MapData>,
    sockets: SkStorage<MapData, Plain<SocketState>>,
    peers: HashMap<MapData, Plain<PeerKey>, Plain<PeerStats>>,
}

impl Resetter {
    pub(super) fn new(requests: Map, sockets: Map, peers: Map) -> Result<Self> {
        Ok(Self {
            requests: requests.try_into()?,
            sockets: sockets.try_into()?,
            peers: peers.try_into()?,
        })
    }

    /// The next connection that the eBPF programs have asked the helper to reset.
    pub fn next_request(&mut self) -> Option<ResetRequest> {
        bytemuck::try_pod_read_unaligned(&self.requests.next()?).ok()
    }

    /// Whether `socket` is a connection that was denied, or revoked by a policy reload.
    pub fn is_refused(&self, socket: &OwnedFd) -> bool {
        let Ok(Plain(state)) = self.sockets.get(socket, 0) else {
            return false;
        };
        match state.status {
            Status::REFUSED | Status::RESET_REQUESTED => true,
            Status::OPEN | Status::CHECKING if state.peer.target.is_tcp() => {
                let peer_stats = self.peers.get(&Plain(state.peer), 0);
                peer_stats.is_ok_and(|Plain(peer_stats)| state.is_revoked(&peer_stats))
            }
            _ => false,
        }
    }

    /// Creates the state of a socket that predates the attachment. The programs recognize the
    /// target's sockets by their having state.
    pub fn adopt(&mut self, socket: &OwnedFd, status: Status) {
        let state = SocketState {
            status,
            ..SocketState::zeroed()
        };
        // Fails if the socket already has state, which must not be overwritten.
        let _ = self.sockets.insert(socket, Plain(state), BPF_NOEXIST);
    }
}

impl AsFd for Resetter {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.requests.as_fd()
    }
}
