//! Mount requests for the host's system files. A root job needs more, since uid 0 owns those files.

use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use anyhow::Result;

use super::protect::protect_path;
use super::requests::{By, MountRequest, MountRequests};
use crate::os::name_service::{NSSWITCH, relies_on_resolved};

/// Where root could plant what the system later runs.
const SYSTEM: [&str; 15] = [
    "/bin", "/boot", "/dev", "/efi", "/etc", "/lib", "/lib32", "/lib64", "/libx32", "/nix", "/opt",
    "/run", "/sbin", "/usr", "/var",
];
/// The directories inside those that every user writes to.
const SHARED: [&str; 6] = [
    "/dev/mqueue",
    "/dev/pts",
    "/dev/shm",
    "/run/lock",
    "/run/user/0",
    "/var/tmp",
];
/// Kernel settings that uid 0 can write without any capability.
const KERNEL: [&str; 8] = [
    "/sys",
    "/proc/acpi",
    "/proc/bus",
    "/proc/driver",
    "/proc/fs",
    "/proc/irq",
    "/proc/sys",
    "/proc/sysrq-trigger",
];
/// Name prefixes of the devices that stay visible to a root job.
const HARMLESS_DEVICES: [&str; 11] = [
    "dri", "full", "fuse", "kfd", "null", "nvidia", "ptmx", "pts", "random", "urandom", "zero",
];
const PASSWD: &str = "/etc/passwd";

/// For every job: hides other procfs mounts, which would show processes outside the jail, makes
/// cgroups read-only, and adapts `nsswitch.conf` and `passwd` to work without the host's daemons.
pub fn for_any_user(requests: &mut MountRequests) -> Result<()> {
    for mount in fence_sys::mount_table::read()? {
        let path = mount.at;
        match mount.filesystem.as_str() {
            _ if path.starts_with("/proc") || !path.exists() => {}
            "proc" => requests.add(path, MountRequest::Hidden(By::Jail)),
            "cgroup" | "cgroup2" if path.starts_with("/sys/fs/cgroup") => {
                requests.add("/sys/fs/cgroup", MountRequest::AlwaysReadOnly)
            }
            "cgroup" | "cgroup2" => requests.add(path, MountRequest::AlwaysReadOnly),
            _ => {}
        }
    }
    if let Some(text) = fs::read_to_string(NSSWITCH)
        .ok()
        .and_then(|text| with_dns(&text))
    {
        requests.add(fs::canonicalize(NSSWITCH)?, MountRequest::Text(text));
    }
    if let Some(text) = with_own_account() {
        requests.add(fs::canonicalize(PASSWD)?, MountRequest::Text(text));
    }
    Ok(())
}

/// For a job that runs as root. `own` are the directories that it works in, which stay writable.
pub fn for_root(requests: &mut MountRequests, own: &[&Path]) {
    for path in SYSTEM {
        protect_path(requests, Path::new(path), MountRequest::ReadOnly(By::Jail));
    }
    for path in KERNEL.into_iter().filter(|path| Path::new(path).exists()) {
        requests.add(path, MountRequest::AlwaysReadOnly);
    }
    for path in SHARED.into_iter().flat_map(fs::canonicalize) {
        requests.add(path, MountRequest::Writable(By::Jail));
    }
    for path in own {
        let resolved = requests.mount_points.resolve(path);
        // Working in `/` or in a directory such as `/etc` must not open all of it.
        if resolved.exists && resolved.end.components().count() > 2 {
            requests.add(resolved.end, MountRequest::Writable(By::Jail));
        }
    }
    hide_devices(requests);
}

fn hide_devices(requests: &mut MountRequests) {
    for entry in fs::read_dir("/dev").into_iter().flatten().flatten() {
        let Ok(kind) = entry.file_type() else {
            continue;
        };
        let name = entry.file_name();
        let harmless = name == "tty"
            || SHARED.iter().any(|path| entry.path() == Path::new(path))
            || HARMLESS_DEVICES
                .iter()
                .any(|start| name.as_encoded_bytes().starts_with(start.as_bytes()));
        if !harmless && (kind.is_dir() || kind.is_block_device() || kind.is_char_device()) {
            requests.add(entry.path(), MountRequest::Hidden(By::Jail));
        }
    }
}

/// `passwd` with the user's account added, if the account comes from a daemon such as sssd, whose
/// socket the job cannot reach. ssh refuses to run for a user without an account.
fn with_own_account() -> Option<String> {
    let text = fs::read_to_string(PASSWD).ok()?;
    let uid = nix::unistd::getuid();
    let number = uid.to_string();
    if text
        .lines()
        .any(|line| line.split(':').nth(2) == Some(&number))
    {
        return None;
    }
    let user = nix::unistd::User::from_uid(uid).ok()??;
    let gecos = user.gecos.to_string_lossy();
    let home = user.dir.display();
    let shell = user.shell.display();
    Some(format!(
        "{}\n{}:x:{uid}:{}:{gecos}:{home}:{shell}\n",
        text.trim_end(),
        user.name,
        user.gid
    ))
}

/// `nsswitch.conf` with DNS in place of resolved, if it relies on resolved alone.
fn with_dns(text: &str) -> Option<String> {
    let line = text
        .lines()
        .find(|line| line.trim_start().starts_with("hosts:"))?;
    relies_on_resolved(line).then(|| text.replace(line, "hosts: files myhostname dns"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dns_is_added_only_where_resolved_stands_alone() {
        assert_eq!(
            with_dns("a: b\nhosts: resolve # dns\n").unwrap(),
            "a: b\nhosts: files myhostname dns\n"
        );
        assert_eq!(with_dns("hosts: resolve [!UNAVAIL=return] dns\n"), None);
        assert_eq!(with_dns("hosts: files\n"), None);
    }
}
