//! Mirrors the kernel's map of peers, the destinations that the job has used: what each is called,
//! and how many of its bytes have been recorded.

use std::collections::{HashMap, HashSet};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::Result;
use fence_common::table::{MAX_PEERS, PeerKey, PeerStats};
use fence_core::firewall::{Maps, peer_of};
use fence_core::net::Protocol;
use fence_core::receipt::Endpoint;
use fence_sys::ip_socket::Transport;
use fence_sys::netlink;

use crate::record::recorder::Recorder;

/// When the kernel's peer map has this many entries, the least recently used are evicted down to
/// `LOW_WATER`.
const HIGH_WATER: usize = MAX_PEERS as usize / 4 * 3;
const LOW_WATER: usize = MAX_PEERS as usize / 4;
/// How long to wait before evicting again, if too few entries were idle.
const EVICTION_PAUSE: Duration = Duration::from_secs(1);

/// A `PeerKey` in a form that can be hashed.
type KeyBytes = [u8; size_of::<PeerKey>()];

#[derive(Default)]
pub struct Peers {
    known: HashMap<KeyBytes, Peer>,
    /// A logical clock, for ordering destinations by last use.
    clock: u64,
    /// The kernel counts the peers that it adds, and this those that were removed.
    evicted: u64,
    paused_until: Option<Instant>,
}

struct Peer {
    endpoint: Endpoint,
    recorded: PeerStats,
    last_used: u64,
}

impl Peers {
    pub fn endpoint(&self, key: &PeerKey) -> Option<&Endpoint> {
        self.known.get(&bytes(key)).map(|known| &known.endpoint)
    }

    pub fn is_full(&self) -> bool {
        self.known.len() >= MAX_PEERS as usize
    }

    /// Starts tracking the byte counts of `key`, of which `recorded` are on record already.
    pub fn follow(&mut self, key: PeerKey, endpoint: Endpoint, recorded: PeerStats) {
        self.clock += 1;
        let peer = Peer {
            endpoint,
            recorded,
            last_used: self.clock,
        };
        self.known.insert(bytes(&key), peer);
    }

    /// Records the bytes that the kernel has counted since the last time.
    pub fn record_byte_counts(&mut self, maps: &impl Maps, recorder: &mut Recorder) {
        for (key, known) in &mut self.known {
            let Some(now) = maps.peer_stats(&bytemuck::cast(*key)) else {
                continue;
            };
            let sent = now.sent.saturating_sub(known.recorded.sent);
            let received = now.received.saturating_sub(known.recorded.received);
            if sent > 0 || received > 0 {
                recorder.transferred(known.endpoint.clone(), sent, received);
                known.recorded = now;
                known.last_used = self.clock;
            }
        }
    }

    /// Evicts idle destinations if the peer map is nearly full. One with a connected socket stays,
    /// since a reload uses its entry to decide whether to end that connection.
    pub fn make_room(
        &mut self,
        maps: &mut impl Maps,
        recorder: &mut Recorder,
        now: Instant,
    ) -> Result<()> {
        let in_kernel = maps.counters().peers.saturating_sub(self.evicted) as usize;
        if in_kernel.max(self.known.len()) < HIGH_WATER
            || self.paused_until.is_some_and(|end| now < end)
        {
            return Ok(());
        }
        self.paused_until = Some(now + EVICTION_PAUSE);
        let mut keys = maps.peers();
        let present: HashSet<_> = keys.iter().map(bytes).collect();
        let connected = connected_peers()?;
        keys.retain(|key| {
            let (address, protocol, port) = peer_of(key);
            !connected.contains(&(protocol, SocketAddr::new(address, port)))
        });
        // Evict unknown entries last: they are so new that their event is still in the ring buffer.
        keys.sort_by_cached_key(|key| {
            self.known
                .get(&bytes(key))
                .map_or(u64::MAX, |known| known.last_used)
        });
        keys.truncate(present.len().saturating_sub(LOW_WATER));

        self.record_byte_counts(maps, recorder);
        self.known.retain(|key, _| present.contains(key));
        for key in &keys {
            maps.remove_peer(*key)?;
            self.known.remove(&bytes(key));
            self.evicted += 1;
        }
        if present.len() - keys.len() <= LOW_WATER {
            self.paused_until = None;
        }
        Ok(())
    }
}

fn connected_peers() -> Result<HashSet<(Protocol, SocketAddr)>> {
    let mut peers = HashSet::new();
    for (protocol, transport) in [
        (Protocol::Tcp, Transport::Tcp),
        (Protocol::Udp, Transport::Udp),
    ] {
        let sockets = netlink::sockets::list(transport, None)?;
        peers.extend(sockets.iter().map(|socket| (protocol, socket.peer)));
    }
    Ok(peers)
}

fn bytes(key: &PeerKey) -> KeyBytes {
    bytemuck::cast(*key)
}
