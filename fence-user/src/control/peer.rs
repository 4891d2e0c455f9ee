//! Who is at the other end of the control socket.

use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use fence_helper::cgroup::{self, Hierarchy};
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use nix::unistd::Uid;

/// The user and pid at the other end, unless it is in a job, in `fenced`, or cannot be told.
pub(super) fn unfenced_peer(stream: &UnixStream, fenced: Option<&Path>) -> Option<(Uid, i32)> {
    let peer = getsockopt(stream, PeerCredentials).ok()?;
    let is_fenced = match (cgroup::of_process(Some(peer.pid())), fenced) {
        (Ok(name), _) if cgroup::is_in_job(&name) => true,
        (Ok(name), Some(fenced)) => Hierarchy::find().ok()?.directory(&name).starts_with(fenced),
        (Ok(_), None) => false,
        (Err(_), _) => {
            let found = search_for(peer.pid())?;
            cgroup::is_in_job(&found) || fenced.is_some_and(|fenced| found.starts_with(fenced))
        }
    };
    (!is_fenced).then(|| (Uid::from_raw(peer.uid()), peer.pid()))
}

/// The directory of the cgroup that `pid` is in, where `hidepid` hides that process in `/proc`.
fn search_for(pid: i32) -> Option<PathBuf> {
    let holds_it = |directory: &PathBuf| {
        let list = std::fs::read_to_string(directory.join("cgroup.procs"));
        list.is_ok_and(|list| list.lines().any(|line| line.parse() == Ok(pid)))
    };
    let cgroups = cgroup::subtree(&Hierarchy::find().ok()?.mount_point);
    cgroups.into_iter().find(holds_it).filter(|_| pid != 0)
}
