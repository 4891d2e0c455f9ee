//! Who sent each query that reaches the resolver.
//!
//! The kernel's table takes memory only for the entries that it holds, so each is removed when its query is
//! read. A client that retries sends the same query again, and both may be waiting by then. So the entries
//! of datagrams are remembered here for a while.

use std::net::SocketAddr;
use std::num::NonZeroUsize;

use anyhow::Result;
use fence_common::address::{TCP, Target, UDP};
use fence_common::table::{Flow, FlowKey, MAX_WAITING_QUERIES};
use fence_sys::bpf::Plain;
use fence_wire::channel::Fd;
use lru::LruCache;

use super::table::{Hash, map};

const REMEMBERED: NonZeroUsize = NonZeroUsize::new(MAX_WAITING_QUERIES as usize).unwrap();

pub struct Flows {
    in_kernel: Hash<FlowKey, Flow>,
    taken: LruCache<KeyBytes, Flow>,
}

type KeyBytes = [u8; size_of::<FlowKey>()];

impl Flows {
    pub(super) fn open(table: Fd) -> Result<Self> {
        Ok(Self {
            in_kernel: map(table)?.try_into()?,
            taken: LruCache::sparse(REMEMBERED),
        })
    }

    /// Who sent the query `id` from `client`, if the job did.
    pub fn sender(&mut self, client: SocketAddr, id: u16) -> Option<Flow> {
        self.find(flow_key(client, Some(id)))
    }

    /// Who connected from `client`, if the job did. Forgets the entry, so that a later user of that port
    /// is not mistaken for the job.
    pub fn caller(&mut self, client: SocketAddr) -> Option<Flow> {
        let key = flow_key(client, None);
        let flow = self.find(key);
        self.taken.pop(&bytes(key));
        flow
    }

    fn find(&mut self, key: FlowKey) -> Option<Flow> {
        self.take(key);
        let flow = self.taken.get(&bytes(key)).copied();
        if flow.is_none() {
            // The table may be full of queries that were dropped on their way here.
            for Plain(key) in Vec::from_iter(self.in_kernel.keys().flatten()) {
                self.take(key);
            }
        }
        flow
    }

    fn take(&mut self, key: FlowKey) {
        let Ok(Plain(flow)) = self.in_kernel.get(&Plain(key), 0) else {
            return;
        };
        let _ = self.in_kernel.remove(&Plain(key));
        self.taken.put(bytes(key), flow);
    }
}

/// `id` is `None` over TCP.
pub(super) fn flow_key(client: SocketAddr, id: Option<u16>) -> FlowKey {
    let protocol = if id.is_some() { UDP } else { TCP };
    FlowKey {
        client: Target::new(client.ip().into(), client.port(), protocol),
        id: id.unwrap_or(0).into(),
    }
}

fn bytes(key: FlowKey) -> KeyBytes {
    bytemuck::cast(key)
}
