//! The system calls that name an address. The verdict is given here, so a refused call fails at once.

use core::ptr::{read_volatile, write_volatile};

use aya_ebpf::bindings::bpf_sock;
use aya_ebpf::helpers::bpf_get_socket_cookie;
use aya_ebpf::macros::cgroup_sock_addr;
use aya_ebpf::programs::SockAddrContext;
use fence_common::address::{Address, TCP, Target, UDP};
use fence_common::event::{Cause, Tag};
use fence_common::socket::{SocketState, Standing};
use fence_common::table::{CallerKey, GrantKey, NameId, PROXY_SLOT};
use fence_common::verdict::{Verdict, judge};

use super::listener::{self, Listener};
use super::maps::{CALLERS, Kernel, auditing, control, open_grant, state, state_or_new};
use super::resolver::{self, DNS_PORT};
use super::{PASS, REFUSE, process, refuse_with, report};

const EADDRINUSE: i32 = 98;
const ENETUNREACH: i32 = 101;
const ECONNREFUSED: i32 = 111;

/// A hook's context. The verifier lets each hook touch only its own family's fields.
struct Call<const V6: bool>(SockAddrContext);

impl<const V6: bool> Call<V6> {
    #[inline(always)]
    fn socket(&self) -> *mut bpf_sock {
        // SAFETY: the context is valid for the whole program.
        unsafe { (*self.0.sock_addr).__bindgen_anon_1.sk }
    }

    #[inline(always)]
    fn target(&self) -> Target {
        // SAFETY: as above. Volatile keeps each access a plain word, as the verifier demands.
        unsafe {
            let call = &*self.0.sock_addr;
            let address = if V6 {
                let words = &call.user_ip6;
                let word = |index: usize| read_volatile(&words[index]);
                Address([word(0), word(1), word(2), word(3)])
            } else {
                Address::v4(read_volatile(&call.user_ip4))
            };
            let port = u16::from_be(read_volatile(&call.user_port) as u16);
            Target {
                address,
                port,
                protocol: read_volatile(&call.protocol) as u16,
            }
        }
    }

    #[inline(always)]
    fn rewrite(&self, target: &Target) {
        // SAFETY: as above.
        unsafe {
            let call = &mut *self.0.sock_addr;
            if V6 {
                for index in 0..4 {
                    write_volatile(&mut call.user_ip6[index], target.address.0[index]);
                }
            } else {
                write_volatile(&mut call.user_ip4, target.address.0[3]);
            }
            write_volatile(&mut call.user_port, target.port.to_be().into());
        }
    }

    #[inline(always)]
    fn listener(&self, target: &Target) -> Listener {
        listener::find(
            self.0.sock_addr.cast(),
            &Target { port: 0, ..*target },
            target,
        )
    }

    /// Whether `peer` has sent a datagram to this socket.
    #[inline(always)]
    fn was_called_by(&self, peer: &Target) -> bool {
        // SAFETY: takes the context.
        let cookie = unsafe { bpf_get_socket_cookie(self.0.sock_addr.cast()) };
        CALLERS
            .get_ptr(CallerKey {
                cookie,
                peer: *peer,
                zero: 0,
            })
            .is_some()
    }

    /// `connect`, or `sendmsg` with an address.
    #[inline(always)]
    fn reach(&self, is_connect: bool) -> i32 {
        let mut target = self.target();
        let Some(state) = state_or_new(self.socket()) else {
            return REFUSE;
        };
        state.owner = process::current();
        let is_tcp = is_connect && target.is_tcp();
        if !is_tcp && target.protocol != u16::from(UDP) || !is_connect && target.port == 0 {
            // Another protocol, or a connected send with control messages: egress judges those.
            return PASS;
        }
        if state.standing == Standing::EARLIER {
            // From here on the socket is judged like any other, each datagram by its own address.
            (state.standing, state.mixed) = (Standing::IDLE, 1);
        }
        if target.address.is_unspecified() {
            // The kernel would pick a local address after this hook.
            target.address.make_localhost();
        }
        let is_lookup = target.port == DNS_PORT;
        if is_lookup && !resolver::redirect(state, &mut target) {
            return refuse_with(ENETUNREACH);
        }
        self.rewrite(&target);
        if is_tcp && (is_lookup || resolver::slot_of(&target) == Some(PROXY_SLOT.into())) {
            state.standing = Standing::RESOLVER;
            return PASS;
        }
        if is_lookup {
            state.mixed = 1;
            return PASS;
        }
        // Read before the verdict, so that a reload in between leaves the socket the older one.
        let Some(generation) = control().map(|control| control.generation) else {
            return REFUSE;
        };
        let (verdict, name) = judge(&Kernel, &target);
        let peer = GrantKey { target, name };
        if is_tcp {
            self.open_stream(state, &peer, verdict, generation)
        } else {
            self.address_datagrams(state, &peer, verdict, generation, is_connect)
        }
    }

    #[inline(always)]
    fn open_stream(
        &self,
        state: &mut SocketState,
        peer: &GrantKey,
        verdict: Verdict,
        generation: u32,
    ) -> i32 {
        state.standing = Standing::IDLE;
        state.first_byte = 0;
        state.peer = *peer;
        state.generation = generation;
        let cause = match verdict {
            Verdict::Open | Verdict::Checked => Cause::NONE,
            Verdict::Unlisted => Cause::UNLISTED,
            Verdict::Denied => Cause::DENIED_ADDRESS,
            Verdict::Local => match self.listener(&peer.target) {
                // Destination NAT may yet find a server, which an audit must not get in the way of.
                Listener::Nobody if !auditing() => return refuse_with(ECONNREFUSED),
                Listener::Outsider => Cause::HOST_SERVICE,
                Listener::Job | Listener::JobOnInterface | Listener::Nobody => {
                    state.standing = Standing::OWN;
                    return PASS;
                }
            },
        };
        state.audited = u8::from(cause != Cause::NONE);
        if cause != Cause::NONE {
            report::denial(Tag::DENIED_CONNECT, cause, &state.owner, peer, 0);
            if !auditing() {
                return REFUSE;
            }
        }
        // An audit also learns whether the connection would pass the check once its name is listed.
        let checked = verdict == Verdict::Checked
            || verdict == Verdict::Unlisted && peer.name != NameId::NONE;
        state.standing = if checked {
            Standing::CHECKING
        } else {
            Standing::OPEN
        };
        PASS
    }

    #[inline(always)]
    fn address_datagrams(
        &self,
        state: &mut SocketState,
        peer: &GrantKey,
        verdict: Verdict,
        generation: u32,
        is_connect: bool,
    ) -> i32 {
        if verdict == Verdict::Open {
            let first = state.standing != Standing::OPEN;
            if first || !state.peer.target.same_as(&peer.target) {
                state.mixed |= u8::from(!first);
                state.peer = *peer;
                state.unreported = 1;
            }
            state.generation = generation;
            state.standing = Standing::OPEN;
            open_grant(&state.peer);
            return PASS;
        }
        // A connect sends nothing, and resolvers use it to sort addresses. Who listens on a local
        // port can change with each datagram. Egress judges both, and records for an audit.
        if is_connect || verdict == Verdict::Local || auditing() || self.was_called_by(&peer.target)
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

    /// `recvmsg` and `getpeername`: clients check that a reply came from the server that they asked.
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

    /// A port shared with an outside socket would hand that socket some of the job's own traffic.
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
            Listener::Job | Listener::JobOnInterface | Listener::Nobody => PASS,
        }
    }
}

macro_rules! hooks {
    ($v4:ident, $v6:ident, $method:ident($($argument:expr)?)) => {
        #[cgroup_sock_addr($v4)]
        fn $v4(context: SockAddrContext) -> i32 {
            Call::<false>(context).$method($($argument)?)
        }

        #[cgroup_sock_addr($v6)]
        fn $v6(context: SockAddrContext) -> i32 {
            Call::<true>(context).$method($($argument)?)
        }
    };
}

hooks!(connect4, connect6, reach(true));
hooks!(sendmsg4, sendmsg6, reach(false));
hooks!(recvmsg4, recvmsg6, undo_redirect());
hooks!(getpeername4, getpeername6, undo_redirect());
hooks!(bind4, bind6, bind());
