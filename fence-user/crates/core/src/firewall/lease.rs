//! How long a pin holds.

use std::time::Duration;

/// Clients cache addresses past their TTL, so a pin holds this long after its last use.
pub const IDLE_LIFE: Duration = Duration::from_secs(3600);

/// When a name last resolved to an address, and the TTL of that answer.
#[derive(Clone, Copy)]
pub struct Lease {
    pub since: Duration,
    pub ttl: Duration,
}

impl Lease {
    /// Whether this comes from the hosts file. Those have a TTL longer than any in DNS.
    pub fn is_permanent(&self) -> bool {
        self.ttl > Duration::from_secs(u32::MAX.into())
    }

    pub fn has_expired(&self, last_used: Duration, now: Duration) -> bool {
        let end_of_ttl = self.since.saturating_add(self.ttl);
        let end_of_idle_life = self.since.max(last_used) + IDLE_LIFE;
        now > end_of_ttl && now > end_of_idle_life
    }

    /// Takes on `newer`, but never ends sooner, so that a pin from the hosts file stays permanent.
    pub fn renew(&mut self, newer: Lease) {
        let left = self
            .ttl
            .saturating_sub(newer.since.saturating_sub(self.since));
        self.ttl = newer.ttl.max(left);
        self.since = self.since.max(newer.since);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pin_holds_for_its_ttl_or_an_hour_past_its_last_use() {
        let minutes = |count: u64| Duration::from_secs(60 * count);
        let expired = |ttl, used, now| {
            Lease {
                since: minutes(0),
                ttl: minutes(ttl),
            }
            .has_expired(minutes(used), minutes(now))
        };
        assert!(!expired(1, 0, 59) && expired(1, 0, 61));
        assert!(!expired(1, 50, 109) && expired(1, 50, 111));
        assert!(!expired(300, 50, 299) && expired(300, 50, 301));
    }
}
