//! Reads each event from the kernel's ring buffers, and tells the recorder what it means.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use fence_common::coverage::{CgroupId, NewCgroup};
use fence_common::event::{Cause, Event, Tag};
use fence_common::lists::ListId;
use fence_common::table::{NameId, PeerKey, PeerStats, ProcessStamp};
use fence_core::decision::{ExpansionFilter, SearchList};
use fence_core::firewall::{Firewall, Maps, PeerInUse, peer_of};
use fence_core::receipt::{DeniedAttempt, Endpoint, Exit, Finished, limits};
use fence_core::warning::Warning;

use super::denial;
use super::local_servers::LocalServers;
use super::peers::Peers;
use super::processes::{Arguments, Processes};
use crate::os::clock;
use crate::record::recorder::Recorder;

/// The state that is needed to interpret the kernel's events, and the recorder that they go to.
pub struct EventDecoder {
    pub recorder: Recorder,
    pub processes: Processes,
    pub peers: Peers,
    /// Refused lookups, held back until it is known whether a search list produced them.
    pub expansions: ExpansionFilter<DeniedAttempt>,
    /// How many of the job's UDP queries have reached the resolver, or were counted as lost.
    pub queries: u64,
    /// They stay here until the supervisor takes them.
    pub new_namespaces: Vec<NewNamespace>,
    /// The jail's first process. `None` under `attach`.
    init_pid: Option<u32>,
    ping: Ping,
    /// How much of the kernel's count of lost denials has been recorded.
    local_servers: LocalServers,
    denials_lost: u64,
}

/// A network namespace that needs a resolver.
pub struct NewNamespace {
    pub cookie: u64,
    /// A process in it.
    pub pid: u32,
}

/// Tracks whether the user needs a notice that ping cannot work. On most hosts the kernel denies
/// ping its socket before the eBPF hook runs, so no recorded denial explains the failure.
#[derive(PartialEq)]
enum Ping {
    Unseen,
    Started,
    Explained,
}

impl EventDecoder {
    pub fn new(recorder: Recorder, search: SearchList, init_pid: Option<u32>) -> Self {
        Self {
            recorder,
            processes: Processes::default(),
            peers: Peers::default(),
            expansions: ExpansionFilter::new(search),
            queries: 0,
            new_namespaces: Vec::new(),
            init_pid,
            ping: Ping::Unseen,
            local_servers: LocalServers::default(),
            denials_lost: 0,
        }
    }

    /// `tail` is what follows `event` in its ring buffer, such as arguments or a name.
    pub fn decode(&mut self, firewall: &Firewall<impl Maps>, event: &Event, tail: &[u8]) {
        match event.tag {
            // It only wakes the supervisor, which then reads the byte counts.
            Tag::TRAFFIC => {}
            Tag::FORK => self.processes.forked(event.who, event.detail),
            Tag::EXEC => self.executed(event, tail),
            Tag::ALLOWED => {
                let endpoint = self.follow_peer(event.about, firewall);
                self.recorder
                    .connected(endpoint, self.processes.actor(event.who));
            }
            Tag::UNANSWERED => {
                let endpoint = self.endpoint(&event.about, firewall);
                self.recorder
                    .unanswered(endpoint, self.processes.actor(event.who));
            }
            Tag::CLOSED => log_closed_socket(event),
            Tag::NEW_CGROUP => {
                if let Some(origins) = self.recorder.origins()
                    && let Some(cgroup) = tail.get(..size_of::<NewCgroup>())
                {
                    origins.created(&bytemuck::pod_read_unaligned(cgroup));
                }
            }
            Tag::NEW_NAMESPACE => {
                if let Some(&cookie) = tail.first_chunk() {
                    self.new_namespaces.push(NewNamespace {
                        cookie: u64::from_ne_bytes(cookie),
                        pid: event.who.pid,
                    });
                }
            }
            // `record_open_connection` has recorded why it was ended.
            _ if event.cause == Cause::REVOKED
                && event.about.name == NameId::UNSEEN
                && self.peers.endpoint(&event.about).is_none() => {}
            // Every other tag is a denial.
            _ => self.denied(firewall, event, tail),
        }
    }

    fn denied(&mut self, firewall: &Firewall<impl Maps>, event: &Event, tail: &[u8]) {
        if event.tag == Tag::DENIED_SOCKET && self.ping == Ping::Started {
            self.ping = Ping::Explained;
        }
        let actor = self.processes.actor(event.who);
        let list = firewall.list(self.list_of(event.who.cgroup, firewall));
        let mut denied = denial::decode(event, tail, actor, firewall, &list, &self.peers);
        // The program that refuses packet sockets does not know the lists.
        denied.attempt.audited = list.id().is_audited() && event.tag != Tag::DENIED_PACKET_SOCKET;
        if let Some(denied) = self.local_servers.explain(denied) {
            self.recorder.deny(denied);
        }
    }

    /// The list that the processes of `cgroup` have.
    pub fn list_of(&mut self, cgroup: CgroupId, firewall: &Firewall<impl Maps>) -> ListId {
        match self.recorder.origins() {
            Some(origins) if firewall.has_origins() => {
                firewall.list_of(origins.identified(cgroup).as_ref())
            }
            _ => ListId::SHARED,
        }
    }

    /// See [`fence_core::firewall::Describe`].
    pub fn describe(&mut self, key: &PeerKey) -> Option<PeerInUse> {
        let mut peer = PeerInUse::default();
        if let Some(origins) = self.recorder.origins() {
            if origins.is_uncovered(key.cgroup) {
                return None;
            }
            peer.origin = origins.identified(key.cgroup);
        }
        let host = self.peers.endpoint(key).and_then(|it| it.host.as_ref());
        peer.host = host.and_then(|host| host.parse().ok());
        Some(peer)
    }

    /// Follows the destinations of the attachment that this one takes over from, whose bytes so far
    /// are in that one's record.
    pub fn inherit_peers(&mut self, firewall: &Firewall<impl Maps>) {
        for key in firewall.maps().peers() {
            let endpoint = self.endpoint(&key, firewall);
            let recorded = firewall.maps().peer_stats(&key).unwrap_or_default();
            self.peers.follow(key, endpoint, recorded);
        }
    }

    /// Records a connection that was open before the programs were attached, as they would have.
    pub fn record_open_connection(
        &mut self,
        firewall: &Firewall<impl Maps>,
        who: ProcessStamp,
        about: PeerKey,
        is_listed: bool,
    ) {
        let event = |tag, cause| Event {
            who,
            about,
            tag,
            cause,
            detail: 0,
        };
        if !is_listed {
            self.denied(firewall, &event(Tag::DENIED_CONNECT, Cause::UNLISTED), &[]);
        }
        if is_listed || firewall.list(self.list_of(who.cgroup, firewall)).is_audit() {
            self.decode(firewall, &event(Tag::ALLOWED, Cause::NONE), &[]);
        }
    }

    fn endpoint(&mut self, key: &PeerKey, firewall: &Firewall<impl Maps>) -> Endpoint {
        match self.peers.endpoint(key) {
            Some(known) => known.clone(),
            None => firewall
                .list(self.list_of(key.cgroup, firewall))
                .endpoint(key),
        }
    }

    fn executed(&mut self, event: &Event, tail: &[u8]) {
        // The jail's first process is not part of the job, so it must not show up as a parent.
        if Some(event.who.pid) == self.init_pid {
            return;
        }
        // `detail` is the length of all the arguments. The tail may hold only their start.
        let arguments = match tail.get(..event.detail as usize) {
            Some(all) => Arguments::whole(all),
            None => Arguments::start(tail),
        };
        if self.ping == Ping::Unseen && self.init_pid.is_some() && is_ping(arguments.bytes) {
            self.ping = Ping::Started;
        }
        self.recorder
            .note_program(arguments.bytes, event.who.cgroup);
        self.processes.executed(event.who, arguments);
    }

    /// Returns the endpoint of an allowed connection, and starts to count its bytes if it is new.
    fn follow_peer(&mut self, key: PeerKey, firewall: &Firewall<impl Maps>) -> Endpoint {
        if let Some(known) = self.peers.endpoint(&key) {
            return known.clone();
        }
        let endpoint = self.endpoint(&key, firewall);
        if self.peers.is_full() {
            self.recorder.limit(limits::details_lost());
        } else {
            self.peers
                .follow(key, endpoint.clone(), PeerStats::default());
        }
        endpoint
    }

    /// Whether a container or a network namespace has appeared that the supervisor has yet to take.
    pub fn has_discoveries(&mut self) -> bool {
        let origins = self.recorder.origins();
        let has_containers = origins.is_some_and(|origins| !origins.new_containers.is_empty());
        has_containers || !self.new_namespaces.is_empty()
    }

    /// Writes the receipt so far, with all that is pending.
    pub fn save_now(&mut self, firewall: &mut Firewall<impl Maps>) {
        self.release_lookups(None);
        self.read_counters(firewall);
        self.recorder.save_now();
    }

    /// Records the delayed DNS denials that are now due, and frees space in the kernel's peer map.
    pub fn maintain(&mut self, maps: &mut impl Maps) {
        self.release_lookups(Some(clock::monotonic()));
        let evicted = self
            .peers
            .make_room(maps, &mut self.recorder, Instant::now());
        if let Err(error) = evicted {
            tracing::warn!("cannot evict idle destinations: {error:#}");
        }
    }

    /// Records what the kernel reports only through counters, not through events.
    pub fn read_counters(&mut self, firewall: &mut Firewall<impl Maps>) {
        if self.ping == Ping::Started {
            self.ping = Ping::Explained;
            self.recorder.warn(Warning::Notice("ping cannot work in here, since only TCP and UDP sockets can be fenced; test a host with curl or `nc -z HOST PORT`".into()));
        }
        self.peers
            .record_byte_counts(firewall.maps(), &mut self.recorder);
        let counters = firewall.maps().counters();
        if counters.denials_lost > self.denials_lost {
            self.recorder
                .lost(counters.denials_lost - self.denials_lost);
            self.denials_lost = counters.denials_lost;
            // If this fails, the next attachment counts them again.
            let _ = firewall.set_losses_recorded(self.denials_lost);
        }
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
        [self.recorder.flush(), release].into_iter().flatten().min()
    }

    /// Closes the record. Also returns whether `--fail-on-deny` applies.
    pub fn finish(mut self, firewall: &mut Firewall<impl Maps>, exit: Exit) -> Finished {
        self.release_lookups(None);
        self.read_counters(firewall);
        self.recorder.finish(exit)
    }

    /// Records the refused lookups that are due at `now`, or with `None` all of them.
    pub fn release_lookups(&mut self, now: Option<Duration>) {
        for denied in self.expansions.release(now) {
            self.recorder.deny(denied);
        }
    }
}

fn log_closed_socket(event: &Event) {
    let (address, protocol, port) = peer_of(&event.about);
    let peer = SocketAddr::new(address, port);
    tracing::debug!(target: "kernel", "pid {} closed a socket to {peer}/{protocol}, status {}", event.who.pid, event.detail);
}

/// `arguments` each end in a NUL.
fn is_ping(arguments: &[u8]) -> bool {
    let words = arguments.split(|&byte| byte == 0).take(2);
    let mut names = words.filter_map(|word| word.rsplit(|&byte| byte == b'/').next());
    let program = names.find(|name| *name != b"busybox");
    matches!(program, Some(b"ping" | b"ping4" | b"ping6"))
}
