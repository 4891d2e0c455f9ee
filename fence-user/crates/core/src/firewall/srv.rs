//! The hosts that SRV records have named. Like the end of a CNAME chain, such a target stands for the
//! host whose record it is: apt looks it up, and then asks it for that host.

use std::num::NonZeroUsize;
use std::time::Duration;

use lru::LruCache;

use super::pins::IDLE_LIFE;
use crate::policy::HostName;

/// Past either of these the oldest is forgotten. A client that is then refused asks for the record again.
const MAX_TARGETS: NonZeroUsize = NonZeroUsize::new(1024).unwrap();
const MAX_HOSTS_OF_TARGET: usize = 64;

pub struct ServiceTargets {
    /// For each target, the hosts that it serves, and until when.
    hosts: LruCache<HostName, Vec<(HostName, Duration)>>,
    /// Goes up with each new pair.
    pub version: u32,
}

impl ServiceTargets {
    pub fn new() -> Self {
        Self {
            hosts: LruCache::sparse(MAX_TARGETS),
            version: 0,
        }
    }

    pub fn add(&mut self, target: HostName, host: &HostName, ttl: Duration, now: Duration) {
        let hosts = self.hosts.get_or_insert_mut(target, Vec::new);
        let until = now + ttl.max(IDLE_LIFE);
        if let Some(known) = hosts.iter_mut().find(|known| known.0 == *host) {
            known.1 = until;
            return;
        }
        if hosts.len() == MAX_HOSTS_OF_TARGET {
            hosts.remove(0);
        }
        hosts.push((host.clone(), until));
        self.version = self.version.wrapping_add(1);
    }

    pub fn hosts_of(&self, target: &HostName, now: Duration) -> impl Iterator<Item = &HostName> {
        let hosts = self.hosts.peek(target).into_iter().flatten();
        hosts
            .filter(move |known| now < known.1)
            .map(|known| &known.0)
    }
}
