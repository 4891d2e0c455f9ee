//! The hosts that SRV records have named. Like the end of a CNAME chain, such a target stands for the
//! host whose record it is: apt looks it up, and then asks it for that host.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::pins::IDLE_LIFE;
use crate::policy::HostName;

/// The table starts afresh past this many pairs. A client that is refused then asks for the record again.
const MAX_PAIRS: usize = 4096;

#[derive(Default)]
pub struct ServiceTargets {
    /// For each target, the hosts that it serves, and until when.
    hosts: HashMap<HostName, Vec<(HostName, Instant)>>,
    pairs: usize,
    /// Goes up with each new pair.
    pub version: u32,
}

impl ServiceTargets {
    pub fn add(&mut self, target: HostName, host: &HostName, ttl: Duration, now: Instant) {
        if self.pairs >= MAX_PAIRS {
            (self.hosts, self.pairs) = Default::default();
        }
        let (hosts, until) = (
            self.hosts.entry(target).or_default(),
            now + ttl.max(IDLE_LIFE),
        );
        match hosts.iter_mut().find(|known| known.0 == *host) {
            Some(known) => known.1 = until,
            None => {
                hosts.push((host.clone(), until));
                self.pairs += 1;
                self.version = self.version.wrapping_add(1);
            }
        }
    }

    pub fn hosts_of(&self, target: &HostName, now: Instant) -> impl Iterator<Item = &HostName> {
        let hosts = self.hosts.get(target).into_iter().flatten();
        hosts
            .filter(move |known| now < known.1)
            .map(|known| &known.0)
    }
}
