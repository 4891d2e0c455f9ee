//! Loads the programs that filter Unix and packet sockets, without aya's loader. For the LSM hooks,
//! aya would parse all of the kernel's BTF to find two ids, and it does not support the others.

use std::collections::HashSet;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use anyhow::{Context, Result, ensure};
use aya_obj::Object;
use fence_sys::bpf::{self, HookType};

use super::btf::{KernelLayout, UNIX_FUNCTIONS, UNIX_HOOKS};
use super::hook::Hook;
use super::objects::{Kind, Objects};

const ADDRESS_HOOK: &str = "unix_address";
/// The module of the only function that any of these programs calls, as part of its symbol.
const CALLBACKS: &str = "abstract_sockets";
const PACKET_HOOK: &str = "packet_socket";
/// The only maps that these programs use.
const MAPS: [&str; 8] = [
    "JOB",
    "UNIX_NAMES",
    "COVERAGE",
    ".data.control",
    ".data.counters",
    ".data.owner",
    "DENIALS",
    ".rodata",
];

/// Adds those programs to a set, unless an earlier run has.
pub struct Manual<'a> {
    /// The embedded object that the set was made from.
    pub(super) object: &'static [u8],
    pub(super) layout: &'a KernelLayout,
    pub(super) objects: &'a mut Objects,
}

impl Manual<'_> {
    /// The LSM programs, which need the `bpf` security module.
    pub fn security_hooks(&mut self) -> Result<Vec<Hook>> {
        let types = self.layout.hook_ids.map(HookType::Security);
        self.hooks(&Vec::from_iter(UNIX_HOOKS.into_iter().zip(types)), None)
    }

    /// Links the programs that do the same by overriding the results of two functions of the kernel.
    pub fn function_links(&mut self) -> Result<Vec<(&'static str, OwnedFd)>> {
        let types = self.layout.function_ids.map(HookType::ModifyReturn);
        let mut links = Vec::new();
        for hook in self.hooks(&Vec::from_iter(UNIX_FUNCTIONS.into_iter().zip(types)), None)? {
            let link = match self.objects.copy(Kind::Link, hook.name) {
                Ok(link) => link,
                Err(_) => hook.link_to_function()?,
            };
            links.push((hook.name, link));
        }
        // Only now, so that one is not left in force without the other.
        for (name, link) in &links {
            if !self.objects.has(Kind::Link, name) {
                self.objects.add(Kind::Link, name, link.try_clone()?);
            }
        }
        Ok(links)
    }

    /// The cgroup programs that see only the address passed to `connect` or `sendmsg`.
    pub fn address_hooks(&mut self) -> Result<Vec<Hook>> {
        let offsets = &self.layout.offsets;
        ensure!(
            offsets.sock_addr_uaddrlen != 0 && offsets.net_unix_buckets != 0,
            "this kernel has no cgroup hooks for Unix sockets"
        );
        // Every program that aya has loaded refers to the types of the whole object.
        let types = bpf::types_of(self.objects.get(Kind::Program, "getsockopt")?)
            .context("the programs have no BTF")?;
        let wanted = [HookType::UnixConnect, HookType::UnixSend].map(|it| (ADDRESS_HOOK, it));
        self.hooks(&wanted, Some(types.as_fd()))
    }

    /// The program that refuses packet sockets to containers.
    pub fn packet_socket_hook(&mut self) -> Result<Hook> {
        let hook_type = HookType::ModifyReturn(self.layout.socket_create_id);
        Ok(self.hooks(&[(PACKET_HOOK, hook_type)], None)?.remove(0))
    }

    fn hooks(
        &mut self,
        wanted: &[(&'static str, HookType)],
        types: Option<BorrowedFd>,
    ) -> Result<Vec<Hook>> {
        // One function may be loaded for several hooks.
        let key = |name: &str, hook_type: HookType| format!("{name}-{}", hook_type.attach_type());
        let mut missing = wanted.to_vec();
        missing
            .retain(|&(name, hook_type)| !self.objects.has(Kind::Program, &key(name, hook_type)));
        if !missing.is_empty() {
            let object = self.relocated(&Vec::from_iter(missing.iter().map(|&(name, _)| name)))?;
            for (name, hook_type) in missing {
                let program = load(&object, name, hook_type, types)?;
                self.objects
                    .add(Kind::Program, &key(name, hook_type), program);
            }
        }
        let hook = |&(name, hook_type): &(&'static str, HookType)| {
            Ok(Hook {
                name,
                program: self.objects.copy(Kind::Program, &key(name, hook_type))?,
                attach_type: hook_type.attach_type(),
            })
        };
        wanted.iter().map(hook).collect()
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
        let mut maps = Vec::new();
        for name in MAPS {
            let map = self.objects.get(Kind::Map, name)?;
            maps.push((name, map.as_raw_fd(), &definitions[name]));
        }
        object.relocate_maps(maps.into_iter(), &code_sections)?;
        object.relocate_calls(&code_sections)?;
        Ok(object)
    }
}

fn load(
    object: &Object,
    name: &str,
    hook_type: HookType,
    types: Option<BorrowedFd>,
) -> Result<OwnedFd> {
    let program = object.programs.get(name).context("no such program")?;
    let function = &object.functions[&program.function_key()];
    bpf::load(function, &program.license, hook_type, types)
        .with_context(|| format!("the kernel refused the {name} program"))
}
