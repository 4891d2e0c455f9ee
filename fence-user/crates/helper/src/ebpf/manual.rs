//! Loads the programs that filter Unix and packet sockets, without aya's loader. For the LSM hooks,
//! aya would parse all of the kernel's BTF to find two ids, and it does not support the others.

use std::collections::HashSet;
use std::os::fd::{AsFd, AsRawFd};

use anyhow::{Context, Result, bail};
use aya::Ebpf;
use aya::maps::Map;
use aya_obj::Object;

use super::btf::{KernelLayout, UNIX_HOOKS};
use super::hook::Hook;
use fence_sys::bpf::{self, HookType};

const CONNECT_HOOK: &str = "connect_unix";
const PACKET_HOOK: &str = "packet_socket";
/// The only maps that these programs use. They call no other function in the object, so only maps
/// need relocating.
const MAPS: [&str; 6] = [
    "UNIX_NAMES",
    "COVERAGE",
    ".data.control",
    ".data.counters",
    "EVENTS",
    ".rodata",
];

/// What aya has loaded, and the object that it came from.
type Loaded<'a> = (&'a Ebpf, &'a [u8]);

/// Loads the LSM programs, which need the `bpf` security module.
pub(super) fn security_hooks(loaded: Loaded, facts: &KernelLayout) -> Result<Vec<Hook>> {
    let object = relocated(loaded, &UNIX_HOOKS)?;
    let hooks = UNIX_HOOKS.into_iter().zip(facts.hook_ids);
    hooks
        .map(|(name, id)| load(&object, name, HookType::Security(id)))
        .collect()
}

/// Loads the cgroup program. It needs Linux 6.7, and sees only the address passed to `connect`.
pub(super) fn connect_hook(loaded: Loaded) -> Result<Hook> {
    let object = relocated(loaded, &[CONNECT_HOOK])?;
    load(&object, CONNECT_HOOK, HookType::UnixConnect)
}

pub(super) fn packet_socket_hook(loaded: Loaded, facts: &KernelLayout) -> Result<Hook> {
    let hook_type = HookType::ModifyReturn(facts.socket_create_id);
    load(&relocated(loaded, &[PACKET_HOOK])?, PACKET_HOOK, hook_type)
}

fn load(object: &Object, name: &'static str, hook_type: HookType) -> Result<Hook> {
    let program = object.programs.get(name).context("no such program")?;
    let code = &object.functions[&program.function_key()].instructions;
    Ok(Hook {
        name,
        program: bpf::load(code, &program.license, hook_type)
            .with_context(|| format!("the kernel refused the {name} program"))?,
        attach_type: hook_type.attach_type(),
    })
}

/// Parses the object, keeps only `programs`, and relocates them to the maps of `ebpf`.
fn relocated((ebpf, bytes): Loaded, programs: &[&str]) -> Result<Object> {
    let mut object = Object::parse(bytes)?;
    (object.functions).retain(|_, function| programs.contains(&function.name.as_str()));
    let definitions = std::mem::take(&mut object.maps);
    let mut maps = Vec::new();
    for name in MAPS {
        let Some(Map::HashMap(map) | Map::Array(map) | Map::RingBuf(map)) = ebpf.map(name) else {
            bail!("no map {name}")
        };
        maps.push((name, map.fd().as_fd().as_raw_fd(), &definitions[name]));
    }
    object.relocate_maps(maps.into_iter(), &HashSet::new())?;
    Ok(object)
}
