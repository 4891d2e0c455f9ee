//! Replies to datagrams that were just answered, for a client that asks again and again.
//!
//! A reply opens nothing, so a stale one cannot either: the kernel goes by the pins.

use std::collections::HashMap;
use std::time::{Duration, Instant};

/// Well under the second that TTLs are counted in.
const LIFE: Duration = Duration::from_millis(250);
const MAX_REPLIES: usize = 256;
/// A message starts with its id.
const ID: usize = 2;

/// What a reply holds for. The search list is followed for each process by itself.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Occasion {
    pub pid: u32,
    /// Of the policy and the host's settings.
    pub generation: u32,
}

#[derive(Default)]
pub struct Recent(HashMap<Box<[u8]>, Entry>);

struct Entry {
    reply: Vec<u8>,
    occasion: Occasion,
    since: Instant,
}

impl Recent {
    pub fn reply(&mut self, query: &[u8], occasion: Occasion, now: Instant) -> Option<&[u8]> {
        let (id, rest) = query.split_at_checked(ID)?;
        let entry = self.0.get_mut(rest)?;
        entry.reply[..ID].copy_from_slice(id);
        (entry.occasion == occasion && now < entry.since + LIFE).then_some(&entry.reply)
    }

    /// `query` and `reply` are whole messages.
    pub fn keep(&mut self, query: &[u8], reply: Vec<u8>, occasion: Occasion, since: Instant) {
        if self.0.len() == MAX_REPLIES {
            self.0.clear();
        }
        let entry = Entry {
            reply,
            occasion,
            since,
        };
        self.0.insert(query[ID..].into(), entry);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_is_repeated_under_the_new_id_only_for_a_moment_and_on_the_same_occasion() {
        let (mut recent, now) = (Recent::default(), Instant::now());
        let on = |pid, generation| Occasion { pid, generation };
        recent.keep(b"01query", b"01reply".into(), on(7, 1), now);

        assert_eq!(
            recent.reply(b"02query", on(7, 1), now),
            Some(&b"02reply"[..])
        );
        assert_eq!(recent.reply(b"02other", on(7, 1), now), None);
        assert_eq!(recent.reply(b"02query", on(8, 1), now), None);
        assert_eq!(recent.reply(b"02query", on(7, 2), now), None);
        assert_eq!(recent.reply(b"02query", on(7, 1), now + LIFE), None);
    }
}
