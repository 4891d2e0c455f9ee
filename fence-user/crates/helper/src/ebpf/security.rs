//! Reads the configuration of the kernel's security modules from securityfs.

use std::fs;

use rustix::mount::{MountFlags, mount};

use super::loader::with_private_mounts;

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
