//! Loads the programs that filter Unix sockets, without aya's loader. For the LSM hooks, aya would
//! parse all of the kernel's BTF to find two ids, and it does not support the cgroup hook.

use std::collections::HashSet;
use std::os::fd::{AsFd, AsRawFd};

use anyhow::{Context, Result, bail};
use aya::Ebpf;
use aya::maps::Map;
use aya_obj::Object;

use super::btf::{KernelLayout, UNIX_HOOKS};
use super::hook::{Hook, OBJECT};
use fence_sys::bpf;

const CONNECT_HOOK: &str = "connect_unix";
/// The only maps that these programs use. They call no other function in the object, so only maps
/// need relocating.
const MAPS: [&str; 2] = ["UNIX_NAMES", ".rodata"];

/// Loads the LSM programs, which need the `bpf` security module.
pub(super) fn security_hooks(ebpf: &Ebpf, facts: &KernelLayout) -> Result<Vec<Hook>> {
    let object = relocated(ebpf)?;
    let hooks = UNIX_HOOKS.into_iter().zip(facts.hook_ids);
    hooks
        .map(|(name, id)| load(&object, name, Some(id)))
        .collect()
}

/// Loads the cgroup program. It needs Linux 6.7, and sees only the address passed to `connect`.
pub(super) fn connect_hook(ebpf: &Ebpf) -> Result<Hook> {
    load(&relocated(ebpf)?, CONNECT_HOOK, None)
}

fn load(object: &Object, name: &'static str, security_hook: Option<u32>) -> Result<Hook> {
    let program = object.programs.get(name).context("no such program")?;
    let code = &object.functions[&program.function_key()].instructions;
    Ok(Hook {
        name,
        program: bpf::load(code, &program.license, security_hook)
            .with_context(|| format!("the kernel refused the {name} program"))?,
        attach_type: security_hook.map_or(bpf::UNIX_CONNECT, |_| bpf::LSM_CGROUP),
    })
}

/// Parses the object, keeps only the Unix socket programs, and relocates them to the maps of
/// `ebpf`.
fn relocated(ebpf: &Ebpf) -> Result<Object> {
    let mut object = Object::parse(OBJECT)?;
    object.functions.retain(|_, function| {
        function.name == CONNECT_HOOK || UNIX_HOOKS.contains(&function.name.as_str())
    });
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
