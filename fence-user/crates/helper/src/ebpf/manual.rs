//! Loads the programs that filter Unix and packet sockets, without aya's loader. For the LSM hooks,
//! aya would parse all of the kernel's BTF to find two ids, and it does not support the others.

use std::collections::HashSet;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use anyhow::{Context, Result, bail, ensure};
use aya::Ebpf;
use aya::maps::Map;
use aya_obj::Object;
use fence_sys::bpf::{self, HookType};

use super::btf::{KernelLayout, UNIX_FUNCTIONS, UNIX_HOOKS};
use super::hook::Hook;

const ADDRESS_HOOK: &str = "unix_address";
/// The module of the only function that any of these programs calls, as part of its symbol.
const CALLBACKS: &str = "abstract_sockets";
const PACKET_HOOK: &str = "packet_socket";
/// The only maps that these programs use.
const MAPS: [&str; 7] = [
    "JOB",
    "UNIX_NAMES",
    "COVERAGE",
    ".data.control",
    ".data.counters",
    "DENIALS",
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
            Some(
                Map::HashMap(map) | Map::Array(map) | Map::CgroupArray(map) | Map::RingBuf(map),
            ) => Ok((name, map.fd().as_fd().try_clone_to_owned()?)),
            _ => bail!("no map {name}"),
        };
        let maps = MAPS.into_iter().map(copy).collect::<Result<_>>()?;
        Ok(Self { object, maps })
    }

    /// Loads the LSM programs, which need the `bpf` security module.
    pub fn security_hooks(&self, layout: &KernelLayout) -> Result<Vec<Hook>> {
        let object = self.relocated(&UNIX_HOOKS)?;
        let hooks = UNIX_HOOKS.into_iter().zip(layout.hook_ids);
        hooks
            .map(|(name, id)| load(&object, name, HookType::Security(id), None))
            .collect()
    }

    /// Loads the programs that do the same by overriding the results of two functions of the kernel.
    pub fn function_hooks(&self, layout: &KernelLayout) -> Result<Vec<Hook>> {
        let object = self.relocated(&UNIX_FUNCTIONS)?;
        let hooks = UNIX_FUNCTIONS.into_iter().zip(layout.function_ids);
        hooks
            .map(|(name, id)| load(&object, name, HookType::ModifyReturn(id), None))
            .collect()
    }

    /// Loads the cgroup programs that see only the address passed to `connect` or `sendmsg`.
    pub fn address_hooks(&self, layout: &KernelLayout, types: BorrowedFd) -> Result<Vec<Hook>> {
        ensure!(
            layout.offsets.sock_addr_uaddrlen != 0 && layout.offsets.net_unix_buckets != 0,
            "this kernel has no cgroup hooks for Unix sockets"
        );
        let object = self.relocated(&[ADDRESS_HOOK])?;
        [HookType::UnixConnect, HookType::UnixSend]
            .into_iter()
            .map(|hook_type| load(&object, ADDRESS_HOOK, hook_type, Some(types)))
            .collect()
    }

    pub fn packet_socket_hook(&self, layout: &KernelLayout) -> Result<Hook> {
        let hook_type = HookType::ModifyReturn(layout.socket_create_id);
        load(
            &self.relocated(&[PACKET_HOOK])?,
            PACKET_HOOK,
            hook_type,
            None,
        )
    }

    /// Parses the object, and links `programs` to the maps and to the functions that they call.
    fn relocated(&self, programs: &[&str]) -> Result<Object> {
        let mut object = Object::parse(self.object)?;
        let is_wanted = |name: &str| programs.contains(&name);
        let is_callback = |name: &str| is_wanted(ADDRESS_HOOK) && name.contains(CALLBACKS);
        object
            .functions
            .retain(|_, function| is_wanted(&function.name) || is_callback(&function.name));
        object.programs.retain(|name, _| is_wanted(name));
        let code_sections = HashSet::from_iter(object.functions.keys().map(|key| key.0));
        let definitions = std::mem::take(&mut object.maps);
        let maps = self
            .maps
            .iter()
            .map(|(name, map)| (*name, map.as_raw_fd(), &definitions[*name]));
        object.relocate_maps(maps, &code_sections)?;
        object.relocate_calls(&code_sections)?;
        Ok(object)
    }
}

fn load(
    object: &Object,
    name: &'static str,
    hook_type: HookType,
    types: Option<BorrowedFd>,
) -> Result<Hook> {
    let program = object.programs.get(name).context("no such program")?;
    let function = &object.functions[&program.function_key()];
    Ok(Hook {
        name,
        program: bpf::load(function, &program.license, hook_type, types)
            .with_context(|| format!("the kernel refused the {name} program"))?,
        attach_type: hook_type.attach_type(),
    })
}
