//! Reads the eBPF maps that say which of the job's connections must be reset.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use anyhow::Result;
use aya::maps::{HashMap, MapData, RingBuf, SkStorage};
use bytemuck::Zeroable;
use fence_common::event::ResetRequest;
use fence_common::socket::{SocketState, Status};
use fence_common::table::{PeerKey, PeerStats, ProcessStamp};
use fence_sys::bpf::Plain;

use super::objects::Objects;

const BPF_ANY: u64 = 0;
const BPF_NOEXIST: u64 = 1;

/// What the programs are to do with a socket that predates the attachment.
#[derive(Clone, Copy)]
pub enum Treatment {
    /// Count it as a connection to this peer, which can be revoked.
    Connection(PeerKey),
    /// Judge each datagram by its own destination.
    Datagrams,
    LeaveAlone,
}

pub struct Resetter {
    requests: RingBuf<MapData>,
    sockets: SkStorage<MapData, Plain<SocketState>>,
    peers: HashMap<MapData, Plain<PeerKey>, Plain<PeerStats>>,
}

impl Resetter {
    pub(super) fn new(objects: &Objects) -> Result<Self> {
        Ok(Self {
            requests: objects.map("RESETS")?,
            sockets: objects.map("SOCKETS")?,
            peers: objects.map("PEERS")?,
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

    /// The state of `socket`, if the programs take it for one of the target's.
    pub fn state(&self, socket: &OwnedFd) -> Option<SocketState> {
        let Plain(state) = self.sockets.get(socket, 0).ok()?;
        (state.status != Status::UNCOVERED).then_some(state)
    }

    /// Gives a socket that predates the attachment its state, unless it is the target's already.
    pub fn adopt(&mut self, socket: &OwnedFd, treatment: Treatment, owner: ProcessStamp) {
        let mut state = SocketState::zeroed();
        state.owner = owner;
        match treatment {
            Treatment::Connection(peer) => {
                state.status = Status::OPEN;
                state.peer = peer;
                // Fails if another connection has added it, which is as good.
                let _ = self
                    .peers
                    .insert(Plain(peer), Plain(PeerStats::default()), BPF_NOEXIST);
            }
            Treatment::Datagrams => state.mixed = 1,
            Treatment::LeaveAlone => state.status = Status::EXEMPT,
        }
        let flags = match self.sockets.get(socket, 0) {
            Ok(Plain(old)) if old.status == Status::UNCOVERED => BPF_ANY,
            _ => BPF_NOEXIST,
        };
        // Fails if the socket has state by now, which must not be overwritten.
        let _ = self.sockets.insert(socket, Plain(state), flags);
    }
}

impl AsFd for Resetter {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.requests.as_fd()
    }
}
