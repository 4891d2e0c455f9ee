//! Hooks on the system calls that take an address. Filtering here makes a denied call fail at once.

use fence_common::address::{TCP, Target, UDP};
use fence_common::event::{Cause, Tag};
use fence_common::socket::{SocketState, Status};
use fence_common::table::PeerKey;
use fence_common::verdict::{Verdict, decide};

use super::call::{Call, hooks};
use super::coverage::is_uncovered;
use super::current_list::current_list;
use super::link_layer::{is_dhcp, is_host_process};
use super::listener::{self, Listener};
use super::maps::{
    Kernel, add_peer, attached, auditing, control, is_audited, is_exempt, is_served, is_unfiltered,
    list_of, listens, read_setting, setting, state, state_or_new,
};
use super::resolver::{self, DNS_PORT};
use super::{PASS, REFUSE, process, refuse_with, report, stream};

/// What a bind hook returns to waive `CAP_NET_BIND_SERVICE`.
const PASS_WITHOUT_CAPABILITY: i32 = 3;
const EADDRINUSE: i32 = 98;
const ENETUNREACH: i32 = 101;
const ECONNREFUSED: i32 = 111;

impl<const V6: bool> Call<V6> {
    #[inline(always)]
    fn listener(&self, target: &Target) -> Listener {
        listener::find(
            self.0.sock_addr.cast(),
            &Target { port: 0, ..*target },
            target,
        )
    }

    /// `connect`, or `sendmsg` with an address.
    #[inline(always)]
    fn check_destination(&self, is_connect: bool) -> i32 {
        let mut target = self.target();
        let owner = process::current();
        if is_uncovered(&owner) {
            // The egress hook passes a TCP socket that has no state, so none need be made.
            let state = if target.is_tcp() {
                state(self.socket())
            } else {
                state_or_new(self.socket())
            };
            if let Some(state) = state {
                state.status = Status::UNCOVERED;
            }
            return PASS;
        }
        let Some(state) = state_or_new(self.socket()) else {
            return REFUSE;
        };
        if is_exempt() {
            state.status = Status::EXEMPT;
            return PASS;
        }
        let is_tcp = is_connect && target.is_tcp();
        if is_tcp {
            report::end_of_connection(state);
        }
        state.owner = owner;
        if !is_tcp && target.protocol != u16::from(UDP) || !is_connect && target.port == 0 {
            // Another protocol, or a connected send with control messages: the egress hook checks
            // those.
            return PASS;
        }
        if is_unfiltered(state) {
            // The socket is no longer exempt. Check each datagram by its own destination.
            (state.status, state.mixed) = (Status::IDLE, 1);
        }
        if !is_tcp && is_dhcp(self.source_port(), target.port) && is_host_process() {
            (state.is_dhcp_client, state.mixed) = (1, 1);
            return PASS;
        }
        if target.address.is_unspecified() {
            // The kernel would pick a local address after this hook.
            target.address.make_localhost();
        }
        let is_lookup = target.port == DNS_PORT && !self.would_break_in_an_audit(&target);
        if is_lookup && (self.is_cut_off() || !resolver::redirect(state, &mut target)) {
            return refuse_with(ENETUNREACH);
        }
        self.rewrite(&target);
        if is_tcp && (is_lookup || resolver::is_proxy_or_route(&target)) {
            state.status = Status::RESOLVER;
            return PASS;
        }
        if is_lookup {
            state.mixed = 1;
            return PASS;
        }
        // Read the generation first. If a reload races with the verdict, the socket then has the
        // older generation, and the reload can still revoke it.
        let generation = read_setting(&control().generation);
        if attached() {
            state.assigned = current_list();
        }
        let (verdict, name) = decide(&Kernel(list_of(state)), &target);
        let peer = PeerKey::new(target, name, owner.cgroup);
        if is_tcp {
            self.open_stream(state, &peer, verdict, generation)
        } else {
            self.address_datagrams(state, &peer, verdict, generation, is_connect)
        }
    }

    /// Whether redirecting a query for `server` could break an audited service. In the supervisor's
    /// network namespace, fence's resolver asks only the host's servers. In another it asks `server`
    /// itself, but may not be listening yet. Such a query is recorded instead of redirected.
    #[inline(always)]
    fn would_break_in_an_audit(&self, server: &Target) -> bool {
        attached()
            && auditing()
            && if self.in_other_namespace() {
                // A link-local server needs an interface, which the resolver is not told.
                server.address.is_link_scoped() || !is_served(self.network_namespace())
            } else {
                !control().name_servers.contains(&server.address)
            }
    }

    /// Whether the socket is in a network namespace that the job made, as an agent's sandbox does. The
    /// resolver does not listen there, so a redirected query would count as lost.
    #[inline(always)]
    fn is_cut_off(&self) -> bool {
        !attached() && self.network_namespace() != control().network_namespace
    }

    #[inline(always)]
    fn in_other_namespace(&self) -> bool {
        attached() && self.network_namespace() != control().network_namespace
    }

    #[inline(always)]
    fn open_stream(
        &self,
        state: &mut SocketState,
        peer: &PeerKey,
        verdict: Verdict,
        generation: u32,
    ) -> i32 {
        state.status = Status::IDLE;
        state.first_byte = 0;
        state.peer = *peer;
        state.generation = generation;
        let cause = match verdict {
            Verdict::Open | Verdict::Checked => Cause::NONE,
            Verdict::Unlisted => Cause::UNLISTED,
            Verdict::Denied => Cause::DENIED_ADDRESS,
            // A lookup from here would find only the container's listeners, so take it for the host's.
            Verdict::Local if self.in_other_namespace() && !peer.target.address.is_loopback() => {
                Cause::HOST_SERVICE
            }
            Verdict::Local => match self.listener(&peer.target) {
                // Nobody listens, but destination NAT may still reach a server, which an audit must
                // not block.
                Listener::Nobody if !is_audited(state) => return refuse_with(ECONNREFUSED),
                Listener::Outsider => Cause::HOST_SERVICE,
                Listener::Job | Listener::JobOnInterface | Listener::Nobody => {
                    state.status = Status::OWN;
                    return PASS;
                }
            },
        };
        if attached() && cause != Cause::NONE && state.assigned.is_pending() && !auditing() {
            // The container's own rules may allow it. TCP sends the first packet again.
            state.status = Status::HELD;
            return PASS;
        }
        stream::open(state, verdict, cause).into()
    }

    #[inline(always)]
    fn address_datagrams(
        &self,
        state: &mut SocketState,
        peer: &PeerKey,
        verdict: Verdict,
        generation: u32,
        is_connect: bool,
    ) -> i32 {
        if verdict == Verdict::Open {
            let first = state.status != Status::OPEN;
            if first || !state.peer.target.same_as(&peer.target) {
                state.mixed |= u8::from(!first);
                state.peer = *peer;
                state.unreported = 1;
            }
            state.generation = generation;
            state.status = Status::OPEN;
            // The supervisor may have evicted an idle entry, and then has to hear of it again.
            state.unreported |= u8::from(add_peer(&state.peer));
            return PASS;
        }
        // Defer to the egress hook, which also records denials in an audit. A UDP connect sends
        // nothing, and resolvers use it to sort addresses. The listener on a local port can change
        // between datagrams.
        if is_connect
            || verdict == Verdict::Local
            || is_audited(state)
            || self.was_called_by(&peer.target)
        {
            state.mixed = 1;
            return PASS;
        }
        let cause = if verdict == Verdict::Denied {
            Cause::DENIED_ADDRESS
        } else {
            Cause::UNLISTED
        };
        report::denial(Tag::DENIED_SEND, cause, &state.owner, peer, 0);
        REFUSE
    }

    /// For `recvmsg` and `getpeername`: restores the original DNS server's address, because clients
    /// check that a reply came from the server that they asked.
    #[inline(always)]
    fn undo_redirect(&self) -> i32 {
        if let Some(slot) = resolver::slot_of(&self.target())
            && let Some(state) = state(self.socket())
            && let Some(server) = resolver::server(state, slot)
        {
            self.rewrite(&Target::new(*server, DNS_PORT, TCP));
        }
        PASS
    }

    /// Refuses to share a port with a socket outside the job, which would receive some of the job's
    /// local traffic.
    #[inline(always)]
    fn bind(&self) -> i32 {
        let mut target = self.target();
        if target.port == 0 {
            return PASS;
        }
        if target.address.is_unspecified() {
            target.address.make_localhost();
        }
        match self.listener(&target) {
            Listener::Outsider => refuse_with(EADDRINUSE),
            _ if setting!(privileged_ports) != 0 && listens(&target) => PASS_WITHOUT_CAPABILITY,
            Listener::Job | Listener::JobOnInterface | Listener::Nobody => PASS,
        }
    }
}

hooks!(
    connect4 as connect4,
    connect6 as connect6,
    check_destination(true)
);
hooks!(
    sendmsg4 as sendmsg4,
    sendmsg6 as sendmsg6,
    check_destination(false)
);
hooks!(recvmsg4 as recvmsg4, recvmsg6 as recvmsg6, undo_redirect());
hooks!(
    getpeername4 as getpeername4,
    getpeername6 as getpeername6,
    undo_redirect()
);
hooks!(bind4 as bind4, bind6 as bind6, bind());
