//! Turns the kernel's events and counters into entries of the record.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fence_common::coverage::NewCgroup;
use fence_common::event::{Cause, Event, Tag};
use fence_core::decision::{ExpansionFilter, SearchList};
use fence_core::firewall::destination;
use fence_core::net::Protocol;
use fence_core::reason::Reason;
use fence_core::receipt::{Attempt, Exit, Kind, limits};

use super::processes::Processes;
use super::recorder::{Finished, Recorder};
use super::traffic::Traffic;
use crate::net::kernel::{Firewall, KernelEvent, KernelMaps};
use crate::os::clock;

/// The recorder, and the state needed to interpret events for it.
pub struct Log {
    pub recorder: Recorder,
    pub processes: Processes,
    pub traffic: Traffic,
    pub expansions: ExpansionFilter<Attempt>,
    /// How many of the job's UDP queries have reached the resolver, or were counted as lost.
    pub queries: u64,
    /// The cookie of each network namespace that needs a resolver, and a process in it, until the
    /// supervisor takes them.
    pub new_namespaces: Vec<(u64, u32)>,
    /// The jail's first process. `None` under `attach`.
    init_pid: Option<u32>,
    ping: Ping,
    denials_lost: u64,
}

/// Tracks whether the user needs a notice that ping cannot work. On most hosts the kernel denies
/// ping its socket before the eBPF hook runs, so no recorded denial explains the failure.
#[derive(PartialEq)]
enum Ping {
    Unseen,
    Started,
    Explained,
}

impl Log {
    pub fn new(recorder: Recorder, search: SearchList, init_pid: Option<u32>) -> Self {
        Self {
            recorder,
            processes: Processes::default(),
            traffic: Traffic::default(),
            expansions: ExpansionFilter::new(search),
            queries: 0,
            new_namespaces: Vec::new(),
            init_pid,
            ping: Ping::Unseen,
            denials_lost: 0,
        }
    }

    pub fn take(&mut self, firewall: &Firewall, KernelEvent { event, tail }: &KernelEvent) {
        match event.tag {
            Tag::TRAFFIC => {}
            Tag::NEW_CGROUP => {
                let new = tail
                    .get(..size_of::<NewCgroup>())
                    .map(bytemuck::pod_read_unaligned);
                if let Some((origins, new)) = self.recorder.origins().zip(new) {
                    origins.created(&new);
                }
            }
            Tag::NEW_NAMESPACE => {
                let cookie = tail.first_chunk().copied().map(u64::from_ne_bytes);
                self.new_namespaces
                    .extend(cookie.map(|cookie| (cookie, event.who.pid)));
            }
            Tag::CLOSED => {
                let ((address, protocol, port), status) = (destination(&event.about), event.detail);
                let (pid, peer) = (event.who.pid, SocketAddr::new(address, port));
                tracing::debug!(target: "kernel", "pid {pid} closed a socket to {peer}/{protocol}, status {status}");
            }
            // The jail's first process is not part of the job, so it must not show up as a parent.
            Tag::EXEC if Some(event.who.pid) == self.init_pid => {}
            Tag::FORK => self.processes.forked(event.who, event.detail),
            Tag::EXEC => {
                let whole = tail.get(..event.detail as usize);
                let arguments = whole.unwrap_or(tail);
                self.processes
                    .executed(event.who, arguments, whole.is_none());
                if self.ping == Ping::Unseen && self.init_pid.is_some() && is_ping(arguments) {
                    self.ping = Ping::Started;
                }
            }
            Tag::ALLOWED => {
                let known = self.traffic.endpoint(&event.about).cloned();
                let endpoint = known.unwrap_or_else(|| {
                    let endpoint = firewall.endpoint(&event.about);
                    if !self.traffic.follow(event.about, endpoint.clone()) {
                        self.recorder.limit(limits::details_lost());
                    }
                    endpoint
                });
                self.recorder
                    .connected(endpoint, self.processes.actor(event.who));
            }
            Tag::UNANSWERED => {
                let known = self.traffic.endpoint(&event.about).cloned();
                let endpoint = known.unwrap_or_else(|| firewall.endpoint(&event.about));
                self.recorder
                    .unanswered(endpoint, self.processes.actor(event.who));
            }
            _ => {
                let denial = self.denial(firewall, event, tail);
                self.recorder.deny(denial);
            }
        }
    }

    /// Whether a container or a network namespace has appeared that the supervisor has yet to take.
    pub fn has_discoveries(&mut self) -> bool {
        !self.new_namespaces.is_empty()
            || (self.recorder.origins()).is_some_and(|origins| !origins.new_containers.is_empty())
    }

    /// Writes the receipt so far, with all that is pending.
    pub fn save_now(&mut self, maps: &KernelMaps) {
        self.release_lookups(None);
        self.read_counters(maps);
        self.recorder.save_now();
    }

    /// Records the delayed DNS denials that are now due, and frees space in the kernel's peer map.
    pub fn maintain(&mut self, maps: &mut KernelMaps) {
        self.release_lookups(Some(clock::monotonic()));
        if let Err(error) = self
            .traffic
            .make_room(maps, &mut self.recorder, Instant::now())
        {
            tracing::warn!("cannot evict idle destinations: {error:#}");
        }
    }

    /// Records what the kernel reports only through counters, not through events.
    pub fn read_counters(&mut self, maps: &KernelMaps) {
        if self.ping == Ping::Started {
            self.ping = Ping::Explained;
            self.recorder.notice(
                "ping cannot work in here, since only TCP and UDP sockets can be fenced; test a host with curl or `nc -z HOST PORT`",
            );
        }
        self.traffic.record_byte_counts(maps, &mut self.recorder);
        let counters = maps.counters();
        self.recorder
            .lost(counters.denials_lost.saturating_sub(self.denials_lost));
        self.denials_lost = self.denials_lost.max(counters.denials_lost);
        if counters.details_lost > 0 {
            self.recorder.limit(limits::details_lost());
        }
    }

    /// Counts as lost `count` queries that never reached the resolver.
    pub fn lose_queries(&mut self, count: u64) {
        self.queries += count;
        self.recorder.lost(count);
    }

    /// Writes what is due. Returns how soon to call again, if anything is still pending.
    pub fn flush(&mut self) -> Option<Duration> {
        let release = self.expansions.next_release();
        let release = release.map(|due| due.saturating_sub(clock::monotonic()));
        self.recorder.flush().into_iter().chain(release).min()
    }

    /// Closes the record. Also returns whether `--fail-on-deny` applies.
    pub fn finish(mut self, maps: &KernelMaps, exit: Exit) -> (Finished, bool) {
        self.release_lookups(None);
        self.read_counters(maps);
        let denied = self.recorder.has_loud_denial();
        (self.recorder.finish(exit), denied)
    }

    fn release_lookups(&mut self, now: Option<Duration>) {
        for denial in self.expansions.release(now) {
            self.recorder.deny(denial);
        }
    }

    fn denial(&mut self, firewall: &Firewall, event: &Event, tail: &[u8]) -> Attempt {
        let (key, actor) = (&event.about, self.processes.actor(event.who));
        let (address, protocol, port) = destination(key);
        let attempt = |kind, refusal| Attempt {
            address: Some(address),
            port: Some(port),
            protocol: Some(protocol),
            ..Attempt::new(kind, refusal, Arc::clone(&actor))
        };
        let kind = match event.tag {
            Tag::DENIED_SOCKET => {
                if self.ping == Ping::Started {
                    self.ping = Ping::Explained;
                }
                return Attempt {
                    detail: Some(socket_type(event.detail, key.target.protocol)),
                    ..Attempt::new(Kind::Socket, Reason::SocketType, actor)
                };
            }
            Tag::DENIED_PACKET_SOCKET => {
                return Attempt {
                    detail: Some("packet socket".into()),
                    ..Attempt::new(Kind::Socket, Reason::SocketType, actor)
                };
            }
            Tag::DENIED_INBOUND => return attempt(Kind::Inbound, Reason::Inbound.into()),
            Tag::DENIED_NAME => Kind::ServerName,
            _ if protocol == Protocol::Tcp => Kind::Connect,
            _ => Kind::Send,
        };
        let host = match event.cause {
            Cause::NAME_MISMATCH => {
                let asked = tail.split(|&byte| byte == 0).next().unwrap_or_default();
                Some(String::from_utf8_lossy(asked).into())
            }
            Cause::REVOKED => {
                (self.traffic.endpoint(key)).and_then(|endpoint| endpoint.host.clone())
            }
            Cause::HOST_SERVICE => None,
            _ => firewall.name_of(key).map(ToString::to_string),
        };
        Attempt {
            host,
            ..attempt(kind, firewall.why_refused(key, event.cause))
        }
    }
}

/// `arguments` each end in a NUL.
fn is_ping(arguments: &[u8]) -> bool {
    let words = arguments.split(|&byte| byte == 0).take(2);
    let mut names = words.filter_map(|word| word.rsplit(|&byte| byte == b'/').next());
    let program = names.find(|name| *name != b"busybox");
    matches!(program, Some(b"ping" | b"ping4" | b"ping6"))
}

fn socket_type(kind: u32, protocol: u16) -> String {
    match (kind as i32, i32::from(protocol)) {
        (libc::SOCK_RAW, _) => "raw socket".into(),
        (_, libc::IPPROTO_ICMP | libc::IPPROTO_ICMPV6) => "ping socket".into(),
        (_, libc::IPPROTO_UDPLITE) => "UDP-Lite socket".into(),
        (_, libc::IPPROTO_SCTP) => "SCTP socket".into(),
        _ => format!("socket of IP protocol {protocol}"),
    }
}
