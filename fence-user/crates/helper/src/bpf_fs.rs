//! The BPF filesystem, whose files keep programs, maps and links in the kernel after the helper has exited.

use std::fs::File;

use anyhow::{Context, Result};
use rustix::fs::Access;
use rustix::mount::{MountFlags, mount};

pub const PATH: &str = "/sys/fs/bpf";
const MAGIC: u32 = 0xcafe_4a11;

/// Fails unless files can be made there. Mounts it if nothing has, as in a container.
pub fn prepare(lock: impl FnOnce() -> Result<File>) -> Result<()> {
    if !is_mounted() {
        // With the lock, two helpers cannot both mount it, which would hide the first one's files.
        let _lock = lock()?;
        if !is_mounted() {
            let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
            mount("bpf", PATH, "bpf", flags, c"mode=700")
                .with_context(|| format!("cannot mount {PATH}"))?;
        }
    }
    rustix::fs::access(PATH, Access::WRITE_OK).with_context(|| format!("cannot write to {PATH}"))
}

fn is_mounted() -> bool {
    rustix::fs::statfs(PATH).is_ok_and(|it| it.f_type as u32 == MAGIC)
}
