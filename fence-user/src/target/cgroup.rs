//! The target of `fence attach`: its cgroup, its network namespace and its files.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context as _, Result, bail, ensure};
use nix::sched::{CloneFlags, setns};

use crate::dns::HostFiles;
use crate::os::streams::warn;
use fence_helper::cgroup::{self, Hierarchy};

pub enum Target {
    Cgroup(PathBuf),
    Unit(String),
    Process(i32),
}

impl Target {
    pub fn directory(&self) -> Result<PathBuf> {
        let hierarchy = Hierarchy::find()?;
        let directory = match self {
            Self::Cgroup(path)
                if path.starts_with(&hierarchy.mount_point)
                    || path.join("cgroup.controllers").exists() =>
            {
                path.clone()
            }
            Self::Cgroup(name) => hierarchy
                .mount_point
                .join(name.strip_prefix("/").unwrap_or(name)),
            Self::Unit(unit) => unit_directory(&hierarchy, unit)?,
            Self::Process(pid) => hierarchy.directory(
                &cgroup::of_process(Some(*pid))
                    .with_context(|| format!("there is no process {pid}"))?,
            ),
        };
        let found = directory
            .canonicalize()
            .ok()
            .filter(|directory| directory.join("cgroup.controllers").exists());
        let directory = found.with_context(|| {
            format!(
                "{} is not a cgroup of the v2 hierarchy: see `systemd-cgls`",
                directory.display()
            )
        })?;
        ensure!(
            directory != hierarchy.mount_point && directory.join("cgroup.type").exists(),
            "that is the root cgroup, which holds the whole system: name a service's or a container's own"
        );
        ensure!(
            !cgroup::processes(&directory).contains(&nix::unistd::getpid().as_raw()),
            "fence itself is in {}, and would fence its own resolver: start it from outside that cgroup, as with `systemd-run --slice=fence`, or use `fence run`",
            directory.display()
        );
        Ok(directory)
    }
}

/// Asks systemd, or where it cannot be asked, looks for a cgroup with the unit's name.
fn unit_directory(hierarchy: &Hierarchy, unit: &str) -> Result<PathBuf> {
    let asked = Command::new("systemctl")
        .args(["show", "--property=ControlGroup", "--value", "--", unit])
        .output();
    let name = asked
        .ok()
        .and_then(|output| String::from_utf8(output.stdout).ok())
        .unwrap_or_default();
    if name.starts_with('/') {
        return Ok(hierarchy.directory(Path::new(name.trim_end())));
    }
    let is_unit = |directory: &PathBuf| {
        directory.ends_with(unit) || directory.ends_with(format!("{unit}.service"))
    };
    let found: Vec<_> = cgroup::subtree(&hierarchy.mount_point)
        .into_iter()
        .filter(is_unit)
        .collect();
    match <[_; 1]>::try_from(found) {
        Ok([directory]) => Ok(directory),
        Err(found) if found.is_empty() => {
            bail!("the unit {unit} is not running: see `systemctl status {unit}`")
        }
        Err(_) => bail!("several cgroups are named after {unit}: choose one with --cgroup"),
    }
}

/// Joins the target's network namespace if it has its own. Returns access to the `resolv.conf` and
/// `hosts` files that the target uses.
pub fn enter(target: &Target, directory: &Path) -> Result<HostFiles> {
    let identity = |process: &str, link: &str| {
        let file = fs::metadata(format!("/proc/{process}/{link}")).ok()?;
        Some((file.dev(), file.ino()))
    };
    let is_own = |pid: i32, link| identity(&pid.to_string(), link) == identity("self", link);
    let members = cgroup::processes(directory);
    // Prefer a process that shares fence's namespace and root, so that a slice of host services
    // uses the host's settings even if it also contains containers.
    let chosen = match target {
        Target::Process(pid) => Some(*pid),
        _ => (members.iter().copied())
            .min_by_key(|&pid| (!is_own(pid, "ns/net"), !is_own(pid, "root"), pid)),
    };
    let Some(pid) = chosen else {
        return Ok(HostFiles::of_host());
    };
    let theirs = identity(&pid.to_string(), "ns/net");
    let mut namespaces = members
        .iter()
        .filter_map(|member| identity(&member.to_string(), "ns/net"));
    if namespaces.any(|other| Some(other) != theirs) {
        warn(&format!(
            "the cgroup spans several network namespaces, and fence's resolver is only in that of process {pid}"
        ));
    }
    let shares_files = is_own(pid, "root") && is_own(pid, "root/etc/resolv.conf");
    if !is_own(pid, "ns/net") {
        setns(
            File::open(format!("/proc/{pid}/ns/net"))?,
            CloneFlags::CLONE_NEWNET,
        )
        .context("cannot enter the target's network namespace")?;
    }
    Ok(match shares_files {
        true => HostFiles::of_host(),
        // Held open, since the process that was chosen may exit.
        false => HostFiles::under(File::open(format!("/proc/{pid}/root"))?.into()),
    })
}

/// Whether a process in `directory` runs as root or as `owner`, and so could write that user's files.
pub fn has_process_of(directory: &Path, owner: u32) -> bool {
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
    cgroup::processes(directory).into_iter().any(could_write)
}
