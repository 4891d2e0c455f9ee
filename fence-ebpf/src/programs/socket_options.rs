//! Tells a server that a client on its Unix socket is fenced.
//!
//! The kernel makes the accepted end of a connection in the client's cgroup. So this program runs
//! when a server, wherever it is, reads an option of a connection from a fenced process.

use core::hint::black_box;

use aya_ebpf::bindings::{bpf_sock, bpf_sockopt};
use aya_ebpf::macros::cgroup_sockopt;
use aya_ebpf::programs::SockoptContext;
use fence_common::mark::{FenceKind, Mark, SO_FENCES};
use fence_common::table::UnixRole;

use super::coverage::Cgroup;
use super::maps::{attached, auditing, owner, selects_by_name, setting};
use super::process::{is_in_supervisors_namespace, member};
use super::unix_name::UnixAddress;
use super::{PASS, REFUSE};

const AF_UNIX: u32 = 1;
const SOL_SOCKET: i32 = 1;
const SO_PEERCRED: i32 = 17;
const SO_PEERGROUPS: i32 = 59;
/// The kernel shows a program one page of a value at most.
const MAX_OFFSET: u32 = 1 << 15;
const GROUP_SIZE: u32 = 4;
/// How many of a client's groups are searched for its primary one.
const MAX_GROUPS_SEARCHED: u32 = 64;

#[cgroup_sockopt(getsockopt)]
fn getsockopt(context: SockoptContext) -> i32 {
    let call = OptionCall(context.sockopt);
    let verdict = match call.option() {
        (SOL_SOCKET, SO_FENCES) => add_mark(call),
        (SOL_SOCKET, SO_PEERGROUPS) if attached() => add_bus_group(call),
        (SOL_SOCKET, SO_PEERCRED) if attached() => hide_from_lookup_daemon(call),
        _ => PASS,
    };
    if call.len() > call.capacity() {
        // Zero leaves the kernel's own answer as it is. Some kernels would otherwise fail the call.
        call.set_len(0);
    }
    verdict
}

#[inline(always)]
fn add_mark(call: OptionCall) -> i32 {
    let Some(socket) = call.covered_unix_socket() else {
        return PASS;
    };
    let kind = if !attached() {
        FenceKind::JOB
    } else if auditing() {
        FenceKind::AUDIT
    } else {
        FenceKind::ATTACHMENT
    };
    let peer: u64 = member(socket, setting!(offsets.sock_peer_pid));
    let mark = Mark {
        run: owner().run,
        kind,
        peer_in_container: (attached() && !is_in_supervisors_namespace(peer)).into(),
    };
    // The kernel fails the call, so success means that another fence has written its mark.
    let offset = if call.has_succeeded() { call.len() } else { 0 };
    if !call.write(offset, mark) {
        return REFUSE;
    }
    call.set_len(offset + size_of::<Mark>() as u32);
    call.succeed();
    PASS
}

/// The system bus applies its rules by these groups. fence installs one for `bus_group`.
#[inline(always)]
fn add_bus_group(call: OptionCall) -> i32 {
    let group = setting!(bus_group);
    if group == 0 || !call.has_succeeded() {
        return PASS;
    }
    let Some(socket) = call.covered_connection_to(UnixRole::SYSTEM_BUS) else {
        return PASS;
    };
    let len = call.len().min(call.capacity());
    if call.write(len, group) {
        call.set_len(len + GROUP_SIZE);
        return PASS;
    }
    // The buffer is full, so a group has to give way. The primary one is no loss, since the bus
    // learns that from another option.
    let credentials: u64 = member(socket, setting!(offsets.sock_peer_cred));
    let primary: u32 = member(credentials, setting!(offsets.cred_egid));
    let mut offsets = (0..MAX_GROUPS_SEARCHED).map(|index| index * GROUP_SIZE);
    let offset = offsets.find(|&offset| call.read(offset) == Some(primary));
    call.set_len(len);
    call.write(offset.unwrap_or(len.wrapping_sub(GROUP_SIZE)), group)
        .into()
}

/// systemd-resolved hangs up on a client whose credentials it cannot read. That stops a client that
/// reached its socket under another name, where the kernel can filter only by name.
#[inline(always)]
fn hide_from_lookup_daemon(call: OptionCall) -> i32 {
    match call.covered_connection_to(UnixRole::LOOKUP_DAEMON) {
        Some(_) => REFUSE,
        None => PASS,
    }
}

/// A call of `getsockopt`, after the kernel has answered it.
#[derive(Clone, Copy)]
struct OptionCall(*mut bpf_sockopt);

// SAFETY, for each block below: the context is valid for the whole program. The accesses are
// volatile because the verifier accepts only whole fields, at fixed offsets.
impl OptionCall {
    /// The level and the name.
    #[inline(always)]
    fn option(self) -> (i32, i32) {
        // SAFETY: see above.
        unsafe {
            (
                (&raw const (*self.0).level).read_volatile(),
                (&raw const (*self.0).optname).read_volatile(),
            )
        }
    }

    /// The address of the `struct sock`, if that is a Unix socket that this fence covers.
    #[inline(always)]
    fn covered_unix_socket(self) -> Option<u64> {
        // SAFETY: see above.
        let pointer: *mut bpf_sock = unsafe { (*self.0).__bindgen_anon_1.sk };
        // SAFETY: the verifier checks the access.
        if unsafe { pointer.as_ref() }?.family != AF_UNIX {
            return None;
        }
        // The verifier allows no arithmetic on a socket's pointer, but does on a copy from memory.
        let socket: u64 = member((&raw const pointer) as u64, 0);
        (!selects_by_name() || Cgroup::of_socket(socket).is_covered()).then_some(socket)
    }

    #[inline(always)]
    fn covered_connection_to(self, server: UnixRole) -> Option<u64> {
        let socket = self.covered_unix_socket()?;
        (UnixAddress::of_socket(socket)?.role() == server).then_some(socket)
    }

    #[inline(always)]
    fn has_succeeded(self) -> bool {
        // SAFETY: see above.
        unsafe { (&raw const (*self.0).retval).read_volatile() == 0 }
    }

    #[inline(always)]
    fn succeed(self) {
        // SAFETY: see above.
        unsafe { (&raw mut (*self.0).retval).write_volatile(0) }
    }

    #[inline(always)]
    fn len(self) -> u32 {
        // SAFETY: see above.
        unsafe { (&raw const (*self.0).optlen).read_volatile() as u32 }
    }

    #[inline(always)]
    fn set_len(self, len: u32) {
        // SAFETY: see above.
        unsafe { (&raw mut (*self.0).optlen).write_volatile(len as i32) }
    }

    /// Where the value starts and ends.
    #[inline(always)]
    fn bounds(self) -> (usize, usize) {
        // SAFETY: see above.
        unsafe {
            (
                (&raw const (*self.0).__bindgen_anon_2.optval).read_volatile() as usize,
                (&raw const (*self.0).__bindgen_anon_3.optval_end).read_volatile() as usize,
            )
        }
    }

    #[inline(always)]
    fn capacity(self) -> u32 {
        let (start, end) = self.bounds();
        // The compiler must not cut the pointers to 32 bits before it subtracts.
        black_box(end - start) as u32
    }

    #[inline(always)]
    fn place<T>(self, offset: u32) -> Option<*mut T> {
        // The verifier has to see the check on the very value that is added.
        let offset = black_box(offset as usize);
        if offset > MAX_OFFSET as usize {
            return None;
        }
        let (start, end) = self.bounds();
        let place = start + offset;
        (place + size_of::<T>() <= end).then_some(place as *mut T)
    }

    #[inline(always)]
    fn read(self, offset: u32) -> Option<u32> {
        // SAFETY: `place` checks the bounds.
        self.place::<u32>(offset)
            .map(|place| unsafe { place.read() })
    }

    /// Returns whether there was room.
    #[inline(always)]
    fn write<T>(self, offset: u32, value: T) -> bool {
        let Some(place) = self.place::<T>(offset) else {
            return false;
        };
        // SAFETY: `place` checks the bounds.
        unsafe { place.write(value) };
        true
    }
}
