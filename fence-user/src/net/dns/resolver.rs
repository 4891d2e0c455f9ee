//! Resolves listed names. Caches answers for their TTL, and merges concurrent identical lookups.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::net::IpAddr;
use std::num::NonZeroUsize;
use std::rc::Rc;
use std::time::{Duration, Instant};

use fence_core::policy::HostName;
use hickory_proto::op::Query;
use hickory_proto::rr::{Name, RecordType};
use lru::LruCache;
use tokio::sync::{Notify, OnceCell};
use tokio::time::sleep;

use super::config::ResolvConf;
use super::message::{Answer, wire_name};
use super::upstream;

const MAX_ANSWERS: NonZeroUsize = NonZeroUsize::new(2048).unwrap();
/// A larger answer is not cached, which bounds the memory that a zone can take.
const MAX_RECORDS_IN_ANSWER: usize = 64;

/// Seconds for which an answer from a resolver on this host is cached. Such a resolver has its own
/// cache, and can change its servers, as when a VPN comes up, without changing `resolv.conf`.
const LOCAL_SERVER_TTL: u32 = 1;

/// How long to wait for the AAAA answer once the A answer is in. Some resolvers never send one.
const IPV6_GRACE: Duration = Duration::from_millis(250);

/// Names compare without regard to case.
type Key = (Name, RecordType);

pub struct Resolver {
    config: RefCell<ResolvConf>,
    /// Incremented whenever the cache is flushed.
    epoch: Cell<u32>,
    cache: RefCell<Cache>,
    in_flight: RefCell<HashMap<Key, Rc<OnceCell<Option<Answer>>>>>,
}

impl Resolver {
    pub fn new(config: ResolvConf) -> Self {
        Self {
            config: config.into(),
            epoch: Cell::new(0),
            cache: RefCell::default(),
            in_flight: RefCell::default(),
        }
    }

    pub fn reconfigure(&self, config: ResolvConf) {
        self.config.replace(config);
        self.flush();
    }

    /// Empties the cache. Call it when the host may have moved to another network.
    pub fn flush(&self) {
        self.epoch.update(|epoch| epoch.wrapping_add(1));
        self.cache.take();
        self.in_flight.take();
    }

    pub fn epoch(&self) -> u32 {
        self.epoch.get()
    }

    pub fn ndots(&self) -> usize {
        self.config.borrow().ndots()
    }

    pub fn cached(&self, name: &Name, kind: RecordType) -> Option<Answer> {
        self.cache
            .borrow_mut()
            .get(&(name.clone(), kind), Instant::now())
    }

    /// The IPv4 and IPv6 addresses of `name`, in the order in which to try them.
    pub async fn addresses(&self, name: &HostName) -> Vec<IpAddr> {
        let Some(name) = wire_name(name) else {
            return Vec::new();
        };
        let ask = async |kind| -> Vec<IpAddr> {
            let answer = self.resolve(&name, kind).await;
            answer.iter().flat_map(Answer::addresses).collect()
        };
        let found = Notify::new();
        let v4 = async {
            let addresses = ask(RecordType::A).await;
            if !addresses.is_empty() {
                found.notify_one();
            }
            addresses
        };
        let v6 = async {
            tokio::select! {
                addresses = ask(RecordType::AAAA) => addresses,
                () = async { found.notified().await; sleep(IPV6_GRACE).await } => Vec::new(),
            }
        };
        let (mut addresses, v6) = tokio::join!(v4, v6);
        // Put one IPv6 address second, in case IPv4 has no route.
        let second = addresses.len().min(1);
        let (early, late) = v6.split_at(v6.len().min(1));
        addresses.splice(second..second, early.iter().copied());
        addresses.extend(late);
        addresses
    }

    /// `None` if no server gave an answer.
    pub async fn resolve(&self, name: &Name, kind: RecordType) -> Option<Answer> {
        if let Some(answer) = self.cached(name, kind) {
            return Some(answer);
        }
        // In lower case, since the case of a name could carry data.
        let key = (name.to_lowercase(), kind);
        let shared = Rc::clone(self.in_flight.borrow_mut().entry(key.clone()).or_default());
        let _waiting = Waiting {
            resolver: self,
            key: &key,
            shared: &shared,
        };
        let ask = || async {
            let servers = self.config.borrow().servers();
            let epoch = self.epoch();
            let answer = upstream::ask(&servers, &Query::query(key.0.clone(), kind)).await?;
            let mut kept = answer.clone();
            if servers
                .addresses
                .iter()
                .all(|server| server.ip().is_loopback())
            {
                kept.ttl = kept.ttl.min(LOCAL_SERVER_TTL);
            }
            if epoch == self.epoch() {
                self.cache
                    .borrow_mut()
                    .insert(key.clone(), kept, Instant::now());
            }
            Some(answer)
        };
        shared.get_or_init(ask).await.clone()
    }
}

/// Removes a lookup from `in_flight` when it completes, or when its last waiter is cancelled.
struct Waiting<'a> {
    resolver: &'a Resolver,
    key: &'a Key,
    shared: &'a Rc<OnceCell<Option<Answer>>>,
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        let mut in_flight = self.resolver.in_flight.borrow_mut();
        let is_current = in_flight
            .get(self.key)
            .is_some_and(|current| Rc::ptr_eq(current, self.shared));
        // One reference is this waiter's, and the other is in `in_flight`.
        let is_last_waiter = Rc::strong_count(self.shared) == 2;
        if is_current && (self.shared.initialized() || is_last_waiter) {
            in_flight.remove(self.key);
        }
    }
}

struct Cache(LruCache<Key, (Answer, Instant)>);

impl Default for Cache {
    fn default() -> Self {
        Self(LruCache::sparse(MAX_ANSWERS))
    }
}

impl Cache {
    fn get(&mut self, key: &Key, now: Instant) -> Option<Answer> {
        let (answer, since) = self.0.get(key)?;
        let left = u64::from(answer.ttl)
            .checked_sub((now - *since).as_secs())
            .filter(|&left| left > 0)?;
        Some(Answer {
            ttl: left as u32,
            ..answer.clone()
        })
    }

    fn insert(&mut self, key: Key, answer: Answer, now: Instant) {
        if answer.ttl > 0 && answer.records.len() <= MAX_RECORDS_IN_ANSWER {
            self.0.put(key, (answer, now));
        }
    }
}

#[cfg(test)]
mod tests {
    use hickory_proto::op::ResponseCode;

    use super::*;

    #[test]
    fn an_answer_counts_down_and_lapses_with_its_ttl() {
        let key = |name| (Name::from_ascii(name).unwrap(), RecordType::A);
        let mut cache = Cache::default();
        let start = Instant::now();
        cache.insert(
            key("a.test."),
            Answer {
                ttl: 30,
                ..Answer::empty(ResponseCode::NoError)
            },
            start,
        );
        let mut left = |after| {
            cache
                .get(&key("A.Test."), start + Duration::from_secs(after))
                .map(|answer| answer.ttl)
        };
        assert_eq!([left(0), left(29), left(30)], [Some(30), Some(1), None]);
    }
}
