//! Who is at the other end of the control socket.

use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use fence_helper::cgroup::{self, Hierarchy};
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use nix::unistd::Uid;

/// The peer's uid and pid. `None` if the peer is in a job or in the cgroup `fenced`, or if its
/// cgroup cannot be determined.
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

/// Finds the cgroup directory of `pid` by scanning all cgroups, for when `hidepid` hides the
/// process in `/proc`.
fn search_for(pid: i32) -> Option<PathBuf> {
    let holds_it = |directory: &PathBuf| {
        let list = std::fs::read_to_string(directory.join("cgroup.procs"));
        list.is_ok_and(|list| list.lines().any(|line| line.parse() == Ok(pid)))
    };
    let cgroups = cgroup::subtree(&Hierarchy::find().ok()?.mount_point);
    cgroups.into_iter().find(holds_it).filter(|_| pid != 0)
}
