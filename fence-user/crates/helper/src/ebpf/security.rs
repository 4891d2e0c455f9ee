//! Reads the configuration of the kernel's security modules from securityfs.

use std::{fs, thread};

use anyhow::{Result, anyhow};
use rustix::mount::{MountFlags, MountPropagationFlags, mount, mount_change};

const DIRECTORY: &str = "/sys/kernel/security";

/// Whether the BPF LSM is enabled. Attaching to its hooks can succeed even when it is not, so this
/// reads the list of active modules.
pub fn has_bpf_module() -> bool {
    read("lsm").is_some_and(|list| list.trim().split(',').any(|module| module == "bpf"))
}

/// Whether lockdown keeps programs from reading the kernel's memory.
pub fn is_locked_down() -> bool {
    read("lockdown").is_some_and(|modes| modes.contains("[confidentiality]"))
}

/// Reads a file of securityfs. Containers seldom have that mounted, so it is mounted privately if
/// necessary.
fn read(name: &str) -> Option<String> {
    let read = || fs::read_to_string(format!("{DIRECTORY}/{name}"));
    let mounted_first = || {
        mount("none", DIRECTORY, "securityfs", MountFlags::empty(), None)?;
        Ok(read()?)
    };
    read().or_else(|_| with_private_mounts(mounted_first)).ok()
}

/// Runs `work` on a thread with a mount namespace of its own, so that it can mount freely.
pub(super) fn with_private_mounts<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let isolated = || {
        fence_sys::process::unshare_mounts()?;
        mount_change(
            "/",
            MountPropagationFlags::PRIVATE | MountPropagationFlags::REC,
        )?;
        work()
    };
    thread::scope(|scope| scope.spawn(isolated).join()).map_err(|_| anyhow!("a thread panicked"))?
}
