//! A program that wants one host usually tries it twice, once for each address family. That is one attempt.

use std::hash::Hash;
use std::num::NonZeroUsize;

use lru::LruCache;

const REMEMBERED: NonZeroUsize = NonZeroUsize::new(256).unwrap();

#[derive(Clone, Copy, PartialEq)]
pub enum Family {
    V4,
    V6,
}

/// The refused tries that have had no counterpart yet, by process and by what it wanted.
pub struct DualStack<T>(LruCache<(u32, T), Family>);

impl<T: Hash + Eq> Default for DualStack<T> {
    fn default() -> Self {
        Self(LruCache::sparse(REMEMBERED))
    }
}

impl<T: Hash + Eq> DualStack<T> {
    /// Whether the last try of process `pid` for `wanted` was in the other family, and has been counted.
    pub fn is_counterpart(&mut self, pid: u32, wanted: T, family: Family) -> bool {
        let key = (pid, wanted);
        let is_counterpart = self.0.pop(&key).is_some_and(|last| last != family);
        if !is_counterpart {
            self.0.put(key, family);
        }
        is_counterpart
    }
}

#[cfg(test)]
mod tests {
    use super::Family::{V4, V6};
    use super::*;

    #[test]
    fn only_a_pair_of_one_process_counts_once() {
        let mut tries = DualStack::default();
        let seen = [
            (1, V4),
            (1, V6),
            (1, V6),
            (2, V4),
            (1, V4),
            (1, V4),
            (1, V4),
        ];
        let skipped = seen.map(|(pid, family)| tries.is_counterpart(pid, "a.test", family));
        assert_eq!(skipped, [false, true, false, false, true, false, false]);
    }
}
