//! Who is at the other end of the control socket.

use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use fence_helper::cgroup::{self, Hierarchy};
use fence_helper::coverage::Coverage;
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use nix::unistd::Uid;

/// The peer's uid and pid. `None` if the peer is in a job or is `fenced`, or if its cgroup cannot be
/// determined. Where the whole host is fenced, that leaves out only its containers.
pub(super) fn unfenced_peer(stream: &UnixStream, fenced: Option<&Coverage>) -> Option<(Uid, i32)> {
    let peer = getsockopt(stream, PeerCredentials).ok()?;
    let (name, directory) = match (cgroup::of_process(Some(peer.pid())), fenced) {
        (Ok(name), None) => (name, None),
        (Ok(name), Some(_)) => (name.clone(), Some(Hierarchy::find().ok()?.directory(&name))),
        (Err(_), _) => search_for(peer.pid()).map(|found| (found.clone(), Some(found)))?,
    };
    let is_fenced = match fenced.zip(directory) {
        _ if cgroup::is_in_job(&name) => true,
        Some((fenced, _)) if fenced.is_host => {
            pid_namespace_depth(peer.pid())? != pid_namespace_depth(std::process::id() as i32)?
        }
        Some((fenced, directory)) => fenced.covers(&directory),
        None => false,
    };
    (!is_fenced).then(|| (Uid::from_raw(peer.uid()), peer.pid()))
}

fn pid_namespace_depth(pid: i32) -> Option<usize> {
    Some(
        procfs::process::Process::new(pid)
            .ok()?
            .status()
            .ok()?
            .nspid?
            .len(),
    )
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
