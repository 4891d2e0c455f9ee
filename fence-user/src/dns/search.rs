//! Tells a resolver's search-list expansions from lookups that a program meant.
//!
//! `evil.test.corp.test` is an expansion if the same process also asks about `evil.test`, before or
//! after. So a refused name that ends in a search domain is held for a moment before it counts.

use std::collections::{HashSet, VecDeque};
use std::time::{Duration, Instant};

use crate::policy::HostName;

const HOLD: Duration = Duration::from_millis(300);
const MAX_HELD: usize = 1024;
const MAX_REMEMBERED: usize = 4096;

/// `T` is what to record about a refused lookup.
pub struct SearchList<T> {
    domains: Vec<HostName>,
    /// What each process has lately asked about. The older half is dropped when the newer fills.
    asked: [HashSet<(u32, HostName)>; 2],
    held: VecDeque<(Instant, u32, HostName, T)>,
}

impl<T> SearchList<T> {
    pub fn new(domains: Vec<HostName>) -> Self {
        Self {
            domains,
            asked: Default::default(),
            held: VecDeque::new(),
        }
    }

    pub fn domains(&self) -> &[HostName] {
        &self.domains
    }

    pub fn set_domains(&mut self, domains: Vec<HostName>) {
        self.domains = domains;
    }

    /// The names of which `name` could be an expansion.
    pub fn stems(&self, name: &HostName) -> Vec<HostName> {
        let stem = |domain: &HostName| {
            name.as_str()
                .strip_suffix(domain.as_str())?
                .strip_suffix('.')?
                .parse()
                .ok()
        };
        self.domains.iter().filter_map(stem).collect()
    }

    /// Notes a lookup that was let through. It explains the other expansions of its stems.
    pub fn allowed(&mut self, pid: u32, name: &HostName) {
        for stem in self.stems(name) {
            self.remember(pid, stem);
        }
    }

    /// Notes a refused lookup, and gives `denial` back if it counts at once.
    pub fn refused(&mut self, pid: u32, name: &HostName, denial: T, now: Instant) -> Option<T> {
        if self.domains.is_empty() {
            return Some(denial);
        }
        self.remember(pid, name.clone());
        if self.stems(name).is_empty() {
            return Some(denial);
        }
        if !self.is_explained(pid, name) {
            self.held.push_back((now + HOLD, pid, name.clone(), denial));
        }
        None
    }

    /// The held denials that count by `now`, or with `None`, by the end of the run.
    pub fn release(&mut self, now: Option<Instant>) -> Vec<T> {
        let mut released = Vec::new();
        while self.held.len() > MAX_HELD
            || self
                .next_release()
                .is_some_and(|due| now.is_none_or(|now| due <= now))
        {
            let next = self
                .held
                .pop_front()
                .filter(|(_, pid, name, _)| !self.is_explained(*pid, name));
            released.extend(next.map(|held| held.3));
        }
        released
    }

    pub fn next_release(&self) -> Option<Instant> {
        self.held.front().map(|held| held.0)
    }

    fn is_explained(&self, pid: u32, name: &HostName) -> bool {
        let mut keys = self.stems(name).into_iter().map(|stem| (pid, stem));
        keys.any(|key| self.asked.iter().any(|half| half.contains(&key)))
    }

    fn remember(&mut self, pid: u32, name: HostName) {
        if self.asked[0].len() >= MAX_REMEMBERED {
            self.asked = [HashSet::new(), std::mem::take(&mut self.asked[0])];
        }
        self.asked[0].insert((pid, name));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The names that count as denials. A `+` marks a lookup that was let through.
    fn denials(lookups: &[(u32, &'static str)]) -> Vec<&'static str> {
        let mut list = SearchList::new(vec!["a.test".parse().unwrap(), "b.test".parse().unwrap()]);
        let (now, mut counted) = (Instant::now(), Vec::new());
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
