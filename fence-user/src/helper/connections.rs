//! Ends TCP connections from outside, so that their clients fail at once instead of hanging.

use std::fs;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use fence_common::address::{TCP, Target};
use fence_common::event::Cut;
use rustix::io::Errno;
use rustix::net::{
    self, AddressFamily, RecvFlags, SendFlags, Shutdown, SocketFlags, SocketType, netlink,
};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use crate::cgroup;
use crate::kernel::Cutter;

const SOCK_DESTROY: u16 = 21;
const HEADER: usize = 16;

/// Ends one connection by its addresses and cookie. Needs the kernel's `tcp_diag`.
pub fn destroy(cut: &Cut) -> io::Result<()> {
    let is_v4 = cut.destination.address.is_v4();
    let address = |end: &Target| {
        if is_v4 {
            [end.address.0[3], 0, 0, 0]
        } else {
            end.address.0
        }
    };
    let family = if is_v4 { libc::AF_INET } else { libc::AF_INET6 };
    // `struct inet_diag_req_v2`.
    let request = [
        &[family as u8, TCP, 0, 0][..],
        &u32::MAX.to_ne_bytes(),
        &cut.source.port.to_be_bytes(),
        &cut.destination.port.to_be_bytes(),
        bytemuck::bytes_of(&[address(&cut.source), address(&cut.destination)]),
        bytemuck::bytes_of(&[
            cut.bound_interface,
            cut.cookie as u32,
            (cut.cookie >> 32) as u32,
        ]),
    ]
    .concat();
    let flags = (libc::NLM_F_REQUEST | libc::NLM_F_ACK) as u16;
    let length = (HEADER + request.len()) as u32;
    let message = [
        &length.to_ne_bytes()[..],
        &SOCK_DESTROY.to_ne_bytes(),
        &flags.to_ne_bytes(),
        &[0; 8],
        &request,
    ];
    let socket = net::socket_with(
        AddressFamily::NETLINK,
        SocketType::RAW,
        SocketFlags::CLOEXEC,
        Some(netlink::SOCK_DIAG),
    )?;
    net::send(&socket, &message.concat(), SendFlags::empty())?;
    let mut reply = [0; 256];
    net::recv(&socket, &mut reply, RecvFlags::DONTWAIT)?;
    match bytemuck::pod_read_unaligned::<i32>(&reply[HEADER..HEADER + 4]) {
        0 => Ok(()),
        error => Err(io::Error::from_raw_os_error(-error)),
    }
}

/// Ends every refused connection that a process in `folder` holds. Says whether the kernel let the
/// helper look, which Yama's strictest setting does not.
pub fn disconnect_refused(cutter: &Cutter, folder: &Path) -> bool {
    let mut allowed = true;
    for socket in cgroup::processes(folder).into_iter().flat_map(sockets_of) {
        match socket {
            Ok(socket) if cutter.is_refused(&socket) => {
                // Some kernels will not disconnect a socket that a thread is waiting on.
                let _ = net::connect_unspec(&socket)
                    .or_else(|_| net::shutdown(&socket, Shutdown::Both));
            }
            Err(Errno::PERM) => allowed = false,
            _ => {}
        }
    }
    allowed
}

/// A copy of each IP socket that a process in `folder` holds.
pub fn sockets_in(folder: &Path) -> impl Iterator<Item = OwnedFd> {
    let is_ip = |socket: &OwnedFd| {
        matches!(
            net::sockopt::socket_domain(socket),
            Ok(AddressFamily::INET | AddressFamily::INET6)
        )
    };
    cgroup::processes(folder)
        .into_iter()
        .flat_map(sockets_of)
        .flatten()
        .filter(is_ip)
}

fn sockets_of(pid: i32) -> impl Iterator<Item = Result<OwnedFd, Errno>> {
    let process = Pid::from_raw(pid).and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok());
    let entries = fs::read_dir(format!("/proc/{pid}/fd"))
        .into_iter()
        .flatten()
        .flatten();
    entries.filter_map(move |entry| {
        fs::read_link(entry.path())
            .ok()?
            .to_str()?
            .strip_prefix("socket:")?;
        let number = entry.file_name().to_str()?.parse().ok()?;
        Some(pidfd_getfd(
            process.as_ref()?,
            number,
            PidfdGetfdFlags::empty(),
        ))
    })
}
