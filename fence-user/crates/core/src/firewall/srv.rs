//! The targets of SRV records. Like the end of a CNAME chain, a target is treated as an alias of
//! the host that has the record: apt looks up the target, then sends it requests for that host.

use std::num::NonZeroUsize;
use std::time::Duration;

use lru::LruCache;

use super::lease::IDLE_LIFE;
use crate::policy::HostName;

/// Past either limit the oldest entry is dropped. A client that is then refused queries the SRV
/// record again.
const MAX_TARGETS: NonZeroUsize = NonZeroUsize::new(1024).unwrap();
const MAX_HOSTS_OF_TARGET: usize = 64;

pub struct ServiceTargets {
    /// For each target, the hosts that it serves.
    hosts: LruCache<HostName, Vec<Served>>,
}

struct Served {
    host: HostName,
    until: Duration,
}

impl ServiceTargets {
    pub fn new() -> Self {
        Self {
            hosts: LruCache::sparse(MAX_TARGETS),
        }
    }

    /// Returns whether the pair is new.
    pub fn add(&mut self, target: HostName, host: &HostName, ttl: Duration, now: Duration) -> bool {
        let hosts = self.hosts.get_or_insert_mut(target, Vec::new);
        let until = now + ttl.max(IDLE_LIFE);
        if let Some(known) = hosts.iter_mut().find(|known| known.host == *host) {
            known.until = until;
            return false;
        }
        if hosts.len() == MAX_HOSTS_OF_TARGET {
            hosts.remove(0);
        }
        let host = host.clone();
        hosts.push(Served { host, until });
        true
    }

    pub fn hosts_of(&self, target: &HostName, now: Duration) -> impl Iterator<Item = &HostName> {
        let hosts = self.hosts.peek(target).into_iter().flatten();
        hosts
            .filter(move |known| now < known.until)
            .map(|known| &known.host)
    }
}
