//! The cgroup that holds a lab's processes, and is the root of all that they can see.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};

use nix::sys::statfs::{CGROUP2_SUPER_MAGIC, statfs};

use crate::wait::{patience, within};

pub(crate) struct Cgroup {
    /// Where the machine has cgroup2. The lab has its own cgroup there.
    pub mount_point: &'static Path,
    /// The lab's cgroup, as the machine sees it.
    pub outside: PathBuf,
}

impl Cgroup {
    pub fn create() -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let mount_point = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"]
            .into_iter()
            .map(Path::new)
            .find(|path| statfs(*path).is_ok_and(|fs| fs.filesystem_type() == CGROUP2_SUPER_MAGIC))
            .expect("the lab needs cgroup2 under /sys/fs/cgroup");
        let number = NEXT.fetch_add(1, Ordering::Relaxed);
        let outside = mount_point.join(format!("lab-{}-{number}", std::process::id()));
        fs::create_dir(&outside).expect("create the lab's cgroup");
        Self {
            mount_point,
            outside,
        }
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let removed = within(patience(), || {
            fs::write(self.outside.join("cgroup.kill"), "1").is_ok()
                && tree(&self.outside)
                    .iter()
                    .all(|cgroup| fs::remove_dir(cgroup).is_ok())
        });
        assert!(
            removed || std::thread::panicking(),
            "cannot remove {}",
            self.outside.display()
        );
    }
}

/// `top` and every cgroup below it, children first.
pub(crate) fn tree(top: &Path) -> Vec<PathBuf> {
    // A cgroup can vanish while it is read.
    let entries = fs::read_dir(top).into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
        .flat_map(|child| tree(&child.path()))
        .chain([top.to_owned()])
        .collect()
}

/// The processes in `top` and below it.
pub(crate) fn processes(top: &Path) -> Vec<u32> {
    let lists: String = tree(top)
        .iter()
        .filter_map(|cgroup| fs::read_to_string(cgroup.join("cgroup.procs")).ok())
        .collect();
    lists
        .lines()
        .map(|pid| pid.parse().expect("a pid"))
        .collect()
}
