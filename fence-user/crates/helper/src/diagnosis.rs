//! Explains a failed set-up by its cause on the host, rather than by the first call that failed.

use std::fs;

use fence_sys::cgroup::Hierarchy;
use fence_sys::mount_table;
use fence_wire::confinement::{self, Restriction};
use rustix::thread::{CapabilitySet, capabilities};

use crate::ebpf::security;

pub const IN_USER_NAMESPACE: &str = "this is root of a user namespace, which cannot load eBPF programs: run the container as root with --privileged, or run fence outside it";
const OLDEST_KERNEL: (u32, u32) = (6, 1);

/// Returns one message with the cause and the fix. Falls back to `error` if no known cause applies.
pub fn explain(error: &anyhow::Error) -> String {
    if is_in_user_namespace() {
        return IN_USER_NAMESPACE.into();
    }
    let restrictions = restrictions();
    if !restrictions.is_empty() {
        return confinement::explain(&restrictions);
    }
    if security::is_locked_down() {
        return "kernel lockdown is in confidentiality mode, in which eBPF programs cannot read which \
                process is calling: boot with lockdown=integrity"
            .into();
    }
    let system = rustix::system::uname();
    with_version(error, &system.release().to_string_lossy())
}

/// An old kernel is a likely cause of a failure, but not the only one, so the failure comes first.
fn with_version(error: &anyhow::Error, release: &str) -> String {
    let (major, minor) = OLDEST_KERNEL;
    match version(release) {
        Some(version) if version < OLDEST_KERNEL => format!(
            "{error:#}\n  Linux {release} is too old for fence, which may be the cause: upgrade to {major}.{minor} or later"
        ),
        _ => format!("{error:#}"),
    }
}

/// The restrictions that a container or a systemd sandbox has put on this process.
fn restrictions() -> Vec<Restriction> {
    let is_admin =
        capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::SYS_ADMIN));
    let is_read_only =
        Hierarchy::find().is_ok_and(|found| mount_table::is_read_only(&found.mount_point));
    let mut restrictions = Vec::new();
    if !is_admin {
        restrictions.push(confinement::NO_SYS_ADMIN);
    }
    if !fence_sys::bpf::is_callable() {
        restrictions.push(confinement::SECCOMP);
    }
    if is_read_only {
        restrictions.push(confinement::READ_ONLY_CGROUPS);
    }
    restrictions
}

pub fn is_in_user_namespace() -> bool {
    fs::read_to_string("/proc/self/uid_map")
        .is_ok_and(|map| !map.split_whitespace().eq(["0", "0", "4294967295"]))
}

fn version(release: &str) -> Option<(u32, u32)> {
    let mut numbers = release.split(|c: char| !c.is_ascii_digit());
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_kernel_is_named_after_the_failure() {
        let error = anyhow::anyhow!("no space").context("cannot make the cgroup");
        let old = with_version(&error, "5.15.0-generic");
        assert!(
            old.starts_with("cannot make the cgroup: no space") && old.ends_with("6.1 or later")
        );
        assert_eq!(
            with_version(&error, "6.1.0"),
            "cannot make the cgroup: no space"
        );
    }
}
