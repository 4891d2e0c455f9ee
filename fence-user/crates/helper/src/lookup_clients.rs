//! Finds the covered processes that were connected to a name service before the programs were attached.

use std::fs;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;

use fence_wire::helper::{Attachment, LookupClient};
use rustix::io::Errno;
use rustix::net::{SocketAddrUnix, getpeername};

use crate::connections::sockets_of;
use crate::ebpf::Resetter;

const DNS_PORT: u16 = 53;

/// Call it once the programs are attached, so that no such connection can follow.
pub fn find(attachment: &Attachment, resetter: &Resetter) -> Vec<LookupClient> {
    let is_spared = |pid: i32| {
        attachment
            .spared
            .iter()
            .any(|spared| spared.pid == pid as u32)
    };
    let is_client = |pid: i32| {
        sockets_of(pid).any(|socket| match socket {
            Ok(socket) => {
                leads_to_name_service(&socket, &attachment.lookup_sockets)
                    && !is_redirected(&socket, resetter)
            }
            // Under Yama's `ptrace_scope=3`, any socket could be one.
            Err(error) => error == Errno::PERM,
        })
    };
    let mut processes = attachment.coverage.processes();
    processes.retain(|&pid| !is_spared(pid) && is_client(pid));
    processes.into_iter().filter_map(describe).collect()
}

fn leads_to_name_service(socket: &OwnedFd, lookup_sockets: &[String]) -> bool {
    let Ok(Some(peer)) = getpeername(socket) else {
        return false;
    };
    if let Ok(address) = SocketAddr::try_from(peer.clone()) {
        return address.port() == DNS_PORT;
    }
    let is_listed = |path: &[u8]| {
        lookup_sockets
            .iter()
            .any(|listed| listed.as_bytes() == path)
    };
    SocketAddrUnix::try_from(peer).is_ok_and(|address| address.path_bytes().is_some_and(is_listed))
}

/// Whether these programs, or those that they took over from, have sent `socket` to fence's resolver.
/// `getpeername` still gives the server that the process asked for.
fn is_redirected(socket: &OwnedFd, resetter: &Resetter) -> bool {
    resetter
        .state(socket)
        .is_some_and(|state| state.servers.iter().any(|server| !server.is_unspecified()))
}

/// Returns nothing if the process has exited.
fn describe(pid: i32) -> Option<LookupClient> {
    Some(LookupClient {
        pid,
        uid: fs::metadata(format!("/proc/{pid}")).ok()?.uid(),
        program: fs::read_link(format!("/proc/{pid}/exe"))
            .unwrap_or_default()
            .into(),
    })
}
