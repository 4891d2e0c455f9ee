//! Briefly caches replies to UDP queries, for a client that repeats the same query rapidly.
//!
//! A stale reply grants no access, since the kernel checks only the pinned addresses.

use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use lru::LruCache;

/// Well under one second, the resolution of a TTL.
const LIFETIME: Duration = Duration::from_millis(250);
const MAX_REPLIES: NonZeroUsize = NonZeroUsize::new(256).unwrap();
/// A message starts with its id.
const ID_LENGTH: usize = 2;

/// A cached reply is reused only while these are unchanged. The pid is included because search-list
/// expansions are tracked per process.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Validity {
    pub pid: u32,
    /// Changes with the policy and with the host's DNS settings.
    pub generation: u32,
}

pub struct ReplyCache(LruCache<Box<[u8]>, Entry>);

struct Entry {
    reply: Vec<u8>,
    validity: Validity,
    since: Instant,
}

impl Default for ReplyCache {
    fn default() -> Self {
        Self(LruCache::sparse(MAX_REPLIES))
    }
}

impl ReplyCache {
    pub fn reply(&mut self, query: &[u8], validity: Validity, now: Instant) -> Option<&[u8]> {
        let (id, rest) = query.split_at_checked(ID_LENGTH)?;
        let entry = self.0.get_mut(rest)?;
        entry.reply[..ID_LENGTH].copy_from_slice(id);
        (entry.validity == validity && now < entry.since + LIFETIME).then_some(&entry.reply)
    }

    /// `query` and `reply` are whole messages.
    pub fn keep(&mut self, query: &[u8], reply: Vec<u8>, validity: Validity, since: Instant) {
        let entry = Entry {
            reply,
            validity,
            since,
        };
        self.0.put(query[ID_LENGTH..].into(), entry);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_is_repeated_under_the_new_id_only_for_a_moment_and_for_the_same_process_and_policy()
    {
        let mut recent = ReplyCache::default();
        let now = Instant::now();
        let on = |pid, generation| Validity { pid, generation };
        recent.keep(b"01query", b"01reply".into(), on(7, 1), now);

        assert_eq!(
            recent.reply(b"02query", on(7, 1), now),
            Some(&b"02reply"[..])
        );
        assert_eq!(recent.reply(b"02other", on(7, 1), now), None);
        assert_eq!(recent.reply(b"02query", on(8, 1), now), None);
        assert_eq!(recent.reply(b"02query", on(7, 2), now), None);
        assert_eq!(recent.reply(b"02query", on(7, 1), now + LIFETIME), None);
    }
}
