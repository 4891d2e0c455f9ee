//! Finding cgroups, and the processes in them.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// The mounted cgroup v2 hierarchy.
pub struct Hierarchy {
    pub mount_point: PathBuf,
    /// The cgroup at the mount point.
    root: PathBuf,
}

impl Hierarchy {
    /// Finds the existing mount. Mounting cgroup2 again would reset its options for the whole host.
    pub fn find() -> Result<Self> {
        let widest = crate::mount_table::read()?
            .into_iter()
            .filter(|mount| mount.filesystem == "cgroup2" && mount.at.join("cgroup.procs").exists())
            .min_by_key(|mount| mount.root.as_os_str().len());
        let mount = widest.context(
            "no cgroup2 filesystem is mounted: boot with systemd.unified_cgroup_hierarchy=1, or \
             mount one at /sys/fs/cgroup",
        )?;
        Ok(Self {
            mount_point: mount.at,
            root: mount.root,
        })
    }

    /// The directory of a cgroup, given its path as shown in `/proc/PID/cgroup`.
    pub fn directory(&self, name: &Path) -> PathBuf {
        self.mount_point
            .join(name.strip_prefix(&self.root).unwrap_or(Path::new("")))
    }
}

/// The cgroup path of process `pid`, or of this process, as shown in `/proc/PID/cgroup`.
pub fn of_process(pid: Option<i32>) -> Result<PathBuf> {
    let file = format!(
        "/proc/{}/cgroup",
        pid.map_or("self".into(), |pid| pid.to_string())
    );
    let text = fs::read_to_string(&file).with_context(|| format!("cannot read {file}"))?;
    Ok(text
        .lines()
        .find_map(|line| line.strip_prefix("0::"))
        .unwrap_or("/")
        .into())
}

/// `directory` and the cgroups below it, deepest first.
pub fn subtree(directory: &Path) -> Vec<PathBuf> {
    let mut found = vec![directory.to_owned()];
    let mut next = 0;
    while let Some(parent) = found.get(next) {
        let entries = fs::read_dir(parent).into_iter().flatten().flatten();
        let children = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        found.extend(children.map(|entry| entry.path()));
        next += 1;
    }
    found.reverse();
    found
}

/// The kernel's id for the cgroup `directory`, which is its inode number.
pub fn id(directory: &Path) -> Option<u64> {
    directory.metadata().ok().map(|directory| directory.ino())
}

/// The pids in `directory` and below it, except those outside this PID namespace.
pub fn processes(directory: &Path) -> Vec<i32> {
    subtree(directory)
        .iter()
        .flat_map(|it| members(it))
        .collect()
}

/// Like [`processes`], for `directory` alone.
pub fn members(directory: &Path) -> Vec<i32> {
    let list = fs::read_to_string(directory.join("cgroup.procs")).unwrap_or_default();
    let pids = list.lines().flat_map(str::parse);
    pids.filter(|&pid| pid != 0).collect()
}
