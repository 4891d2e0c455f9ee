//! Loads the programs that filter Unix and packet sockets, without aya's loader. For the LSM hooks,
//! aya would parse all of the kernel's BTF to find two ids, and it does not support the others.

use std::collections::HashSet;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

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

/// An object, and the maps that aya has made from it.
pub(super) struct Source {
    object: &'static [u8],
    maps: Vec<(&'static str, OwnedFd)>,
}

impl Source {
    pub fn new(object: &'static [u8], ebpf: &Ebpf) -> Result<Self> {
        let copy = |name| match ebpf.map(name) {
            Some(Map::HashMap(map) | Map::Array(map) | Map::RingBuf(map)) => {
                Ok((name, map.fd().as_fd().try_clone_to_owned()?))
            }
            _ => bail!("no map {name}"),
        };
        let maps = MAPS.into_iter().map(copy).collect::<Result<_>>()?;
        Ok(Self { object, maps })
    }

    /// Loads the LSM programs, which need the `bpf` security module.
    pub fn security_hooks(&self, facts: &KernelLayout) -> Result<Vec<Hook>> {
        let object = self.relocated(&UNIX_HOOKS)?;
        let hooks = UNIX_HOOKS.into_iter().zip(facts.hook_ids);
        hooks
            .map(|(name, id)| load(&object, name, HookType::Security(id)))
            .collect()
    }

    /// Loads the cgroup program. It needs Linux 6.7, and sees only the address passed to `connect`.
    pub fn connect_hook(&self) -> Result<Hook> {
        load(
            &self.relocated(&[CONNECT_HOOK])?,
            CONNECT_HOOK,
            HookType::UnixConnect,
        )
    }

    pub fn packet_socket_hook(&self, facts: &KernelLayout) -> Result<Hook> {
        let hook_type = HookType::ModifyReturn(facts.socket_create_id);
        load(&self.relocated(&[PACKET_HOOK])?, PACKET_HOOK, hook_type)
    }

    /// Parses the object, keeps only `programs`, and relocates them to the maps.
    fn relocated(&self, programs: &[&str]) -> Result<Object> {
        let mut object = Object::parse(self.object)?;
        (object.functions).retain(|_, function| programs.contains(&function.name.as_str()));
        let definitions = std::mem::take(&mut object.maps);
        let maps =
            (self.maps.iter()).map(|(name, map)| (*name, map.as_raw_fd(), &definitions[*name]));
        object.relocate_maps(maps, &HashSet::new())?;
        Ok(object)
    }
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
