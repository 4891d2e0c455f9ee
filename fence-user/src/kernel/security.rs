//! Loads the programs for the security hooks. aya would parse all of the kernel's BTF to do so,
//! for the sake of two ids.

use std::collections::HashSet;
use std::fs;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use anyhow::{Context, Result, bail, ensure};
use aya::Ebpf;
use aya::maps::Map;
use aya_obj::Object;
use rustix::mount::{MountFlags, mount};

use super::btf::{Facts, UNIX_HOOKS};
use super::loader::{OBJECT, with_private_mounts};
use crate::sys::bpf;

/// All that these programs use. They call no function of the object.
const MAPS: [&str; 2] = ["UNIX_NAMES", ".rodata"];

pub(super) fn attach(ebpf: &Ebpf, facts: &Facts, cgroup: BorrowedFd) -> Result<()> {
    ensure!(
        has_bpf_security_module(),
        "the bpf security module is not active"
    );
    let object = relocated(ebpf)?;
    for (name, hook_id) in UNIX_HOOKS.into_iter().zip(facts.hook_ids) {
        let program = object.programs.get(name).context("no such program")?;
        let code = &object.functions[&program.function_key()].instructions;
        let loaded = bpf::load_for_security_hook(code, &program.license, hook_id)?;
        bpf::attach(loaded.as_fd(), cgroup, bpf::LSM_CGROUP)?;
    }
    Ok(())
}

/// The object with only those programs in it, pointed at the maps of `ebpf`.
fn relocated(ebpf: &Ebpf) -> Result<Object> {
    let mut object = Object::parse(OBJECT)?;
    object
        .functions
        .retain(|_, function| UNIX_HOOKS.contains(&function.name.as_str()));
    let definitions = std::mem::take(&mut object.maps);
    let mut maps = Vec::new();
    for name in MAPS {
        let Some(Map::HashMap(map) | Map::Array(map)) = ebpf.map(name) else {
            bail!("no map {name}")
        };
        maps.push((name, map.fd().as_fd().as_raw_fd(), &definitions[name]));
    }
    object.relocate_maps(maps.into_iter(), &HashSet::new())?;
    Ok(object)
}

/// Programs attach to security hooks whether or not the module runs, so only its list can tell.
fn has_bpf_security_module() -> bool {
    const LIST: &str = "/sys/kernel/security/lsm";
    let mounted_first = || {
        mount(
            "none",
            "/sys/kernel/security",
            "securityfs",
            MountFlags::empty(),
            None,
        )?;
        Ok(fs::read_to_string(LIST)?)
    };
    let list = fs::read_to_string(LIST).or_else(|_| with_private_mounts(mounted_first));
    list.is_ok_and(|list| list.trim().split(',').any(|module| module == "bpf"))
}
