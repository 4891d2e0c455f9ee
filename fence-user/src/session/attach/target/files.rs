//! The network namespace and the files from which `fence attach` looks names up.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;

use anyhow::{Context as _, Result};
use fence_sys::cgroup;
use fence_wire::coverage::Coverage;
use nix::sched::{CloneFlags, setns};

use super::cgroup::Target;
use super::selection::Selection;
use crate::net::dns::HostFiles;
use crate::record::is_container;

/// If there is one target, and it is a container or a unit with a network namespace of its own, joins
/// that. Returns access to the `resolv.conf` and `hosts` files that fence is to use.
pub fn enter(selection: &Selection, coverage: &Coverage) -> Result<HostFiles> {
    let (Selection::Targets(targets), [directory]) = (selection, coverage.targets()) else {
        return Ok(HostFiles::of_host());
    };
    let holds_containers = directory.extension().is_some_and(|it| it == "slice")
        || cgroup::subtree(directory)
            .iter()
            .any(|it| it != directory && is_container(it));
    if holds_containers {
        return Ok(HostFiles::of_host());
    }
    let identity = |process: &str, link: &str| {
        let file = fs::metadata(format!("/proc/{process}/{link}")).ok()?;
        Some((file.dev(), file.ino()))
    };
    let is_own = |pid: i32, link| identity(&pid.to_string(), link) == identity("self", link);
    let members = cgroup::processes(directory);
    // Prefer a process that shares fence's namespace and root, so that a service uses the host's
    // settings even if it has started a sandbox.
    let chosen = match targets[..] {
        [Target::Process(pid)] => Some(pid),
        _ => members
            .iter()
            .copied()
            .min_by_key(|&pid| (!is_own(pid, "ns/net"), !is_own(pid, "root"), pid)),
    };
    let Some(pid) = chosen else {
        return Ok(HostFiles::of_host());
    };
    let shares_files = is_own(pid, "root") && is_own(pid, "root/etc/resolv.conf");
    if !is_own(pid, "ns/net") {
        setns(
            File::open(format!("/proc/{pid}/ns/net"))?,
            CloneFlags::CLONE_NEWNET,
        )
        .context("cannot enter the target's network namespace")?;
    }
    if shares_files {
        return Ok(HostFiles::of_host());
    }
    // Held open, since the process that was chosen may exit.
    let root = File::open(format!("/proc/{pid}/root"))?;
    Ok(HostFiles::under(root.into()))
}

/// Whether a covered process runs as root or as `owner`, and so could write that user's files.
pub fn has_process_of(coverage: &Coverage, owner: u32) -> bool {
    let could_write =
        |pid| match procfs::process::Process::new(pid).and_then(|process| process.status()) {
            Ok(status) => [status.ruid, status.euid, status.suid]
                .iter()
                .any(|&uid| uid == 0 || uid == owner),
            // `hidepid` may be hiding the process, so assume that it can write unless it has
            // exited.
            Err(_) => {
                nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid), None)
                    != Err(nix::errno::Errno::ESRCH)
            }
        };
    coverage.processes().into_iter().any(could_write)
}
