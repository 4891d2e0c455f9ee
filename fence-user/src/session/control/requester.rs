//! Says for the record which process asked a run for a change.

use std::os::fd::AsFd;

use fence_core::receipt::{CommandLine, Requester, caps};
use procfs::process::Process;

/// What the kernel has as the login uid of a process that is in no login session.
const NO_LOGIN: u32 = u32::MAX;

pub fn requester(pid: u32, uid: u32) -> Requester {
    let process = Process::new(pid as i32).ok();
    let login_uid = process.as_ref().and_then(|it| it.loginuid().ok());
    let arguments = process.and_then(|it| it.cmdline().ok());
    Requester {
        uid,
        login_uid: login_uid.filter(|&uid| uid != NO_LOGIN),
        pid,
        command: CommandLine::whole(arguments.unwrap_or_default())
            .abridged(caps::OTHER_COMMAND_BYTES),
    }
}

/// The client at the other end of `connection`.
pub fn client_of(connection: impl AsFd) -> Option<Requester> {
    let peer = rustix::net::sockopt::socket_peercred(connection).ok()?;
    Some(requester(peer.pid.as_raw_pid() as u32, peer.uid.as_raw()))
}
