//! Distinguishes a resolver's search-domain expansions from the names that a program asked for.
//!
//! `evil.test.corp.test` is an expansion if the same process also looks up `evil.test`, before or
//! after. So a denied name that ends in a search domain is held briefly before it is reported.

use std::collections::VecDeque;
use std::num::NonZeroUsize;
use std::time::Duration;

use lru::LruCache;

use super::search::SearchList;
use crate::policy::HostName;

const HOLD: Duration = Duration::from_millis(300);
const MAX_HELD: usize = 1024;
const MAX_REMEMBERED: NonZeroUsize = NonZeroUsize::new(8192).unwrap();

/// `T` is what to record about a refused lookup. Times are those of a monotonic clock.
pub struct ExpansionFilter<T> {
    search: SearchList,
    /// What each process has lately asked about.
    asked: LruCache<(u32, HostName), ()>,
    held: VecDeque<Held<T>>,
}

/// A denial that is reported at `due`, unless its process has looked up a base name by then.
struct Held<T> {
    due: Duration,
    pid: u32,
    name: HostName,
    denial: T,
}

impl<T> ExpansionFilter<T> {
    pub fn new(search: SearchList) -> Self {
        Self {
            search,
            asked: LruCache::sparse(MAX_REMEMBERED),
            held: VecDeque::new(),
        }
    }

    pub fn set_search_list(&mut self, search: SearchList) {
        self.search = search;
    }

    /// Records an allowed lookup. Other expansions of its base names are then not reported.
    pub fn allowed(&mut self, pid: u32, name: &HostName) {
        for base in self.search.base_names(name) {
            self.asked.put((pid, base), ());
        }
    }

    /// Records a denied lookup. Returns `denial` if it should be reported at once.
    pub fn refused(&mut self, pid: u32, name: &HostName, denial: T, now: Duration) -> Option<T> {
        if self.search.0.is_empty() {
            return Some(denial);
        }
        self.asked.put((pid, name.clone()), ());
        if self.search.base_names(name).is_empty() {
            return Some(denial);
        }
        if !self.is_explained(pid, name) {
            self.held.push_back(Held {
                due: now + HOLD,
                pid,
                name: name.clone(),
                denial,
            });
        }
        None
    }

    /// Returns the held denials that are due at `now`. At the end of the run, `None` makes all due.
    pub fn release(&mut self, now: Option<Duration>) -> Vec<T> {
        let mut released = Vec::new();
        let is_due = |held: &Held<T>| now.is_none_or(|now| held.due <= now);
        while self.held.len() > MAX_HELD || self.held.front().is_some_and(is_due) {
            if let Some(held) = self.held.pop_front()
                && !self.is_explained(held.pid, &held.name)
            {
                released.push(held.denial);
            }
        }
        released
    }

    pub fn next_release(&self) -> Option<Duration> {
        self.held.front().map(|held| held.due)
    }

    /// Whether process `pid` has also asked for a name that `name` is an expansion of.
    fn is_explained(&self, pid: u32, name: &HostName) -> bool {
        let mut base_names = self.search.base_names(name).into_iter();
        base_names.any(|base| self.asked.contains(&(pid, base)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The names that count as denials. A `+` marks a lookup that was let through.
    fn denials(lookups: &[(u32, &'static str)]) -> Vec<&'static str> {
        let mut list = ExpansionFilter::new(SearchList(vec![
            "a.test".parse().unwrap(),
            "b.test".parse().unwrap(),
        ]));
        let now = Duration::ZERO;
        let mut counted = Vec::new();
        for &(pid, text) in lookups {
            match text.strip_prefix('+') {
                Some(name) => list.allowed(pid, &name.parse().unwrap()),
                None => counted.extend(list.refused(pid, &text.parse().unwrap(), text, now)),
            }
            counted.extend(list.release(Some(now)));
        }
        counted.extend(list.release(Some(now + HOLD)));
        counted
    }

    #[test]
    fn expansions_before_or_after_a_name_do_not_count() {
        assert_eq!(
            denials(&[
                (1, "evil.test.a.test"),
                (1, "evil.test"),
                (1, "evil.test.b.test")
            ]),
            ["evil.test"]
        );
        assert_eq!(denials(&[(1, "db.a.test"), (1, "+db.b.test")]), [""; 0]);
    }

    #[test]
    fn a_name_that_merely_ends_in_a_search_domain_counts() {
        assert_eq!(
            denials(&[(1, "secret.a.test"), (1, "secret.a.test.a.test")]),
            ["secret.a.test"]
        );
        assert_eq!(denials(&[(1, "db"), (2, "db.a.test")]), ["db", "db.a.test"]);
    }
}
