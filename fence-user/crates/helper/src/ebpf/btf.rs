//! Finds the offsets of a few structure members, and the ids of some functions, in the kernel's BTF.
//!
//! rustc emits no CO-RE relocations, and fully parsing the BTF takes longer than all the rest of
//! fence's start-up.

use anyhow::{Context, Result, bail, ensure};
use bytemuck::{Pod, Zeroable};
use fence_common::settings::Offsets;

const MAGIC: u16 = 0xeb9f;
const STRUCT: u32 = 4;
const UNION: u32 = 5;
const FUNCTION: u32 = 12;
const TYPE_WORDS: usize = 3;
/// Bounds the search of anonymous members, which a damaged file could make circular.
const MAX_VISITS: usize = 4096;

/// The LSM hooks that filter Unix sockets. The programs for them have the same names.
pub(super) const UNIX_HOOKS: [&str; 2] = ["unix_stream_connect", "unix_may_send"];
/// The functions that call those hooks. The programs for them have the same names too.
pub(super) const UNIX_FUNCTIONS: [&str; 2] =
    ["security_unix_stream_connect", "security_unix_may_send"];

/// All that fence needs of a kernel's BTF.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct KernelLayout {
    pub(super) offsets: Offsets,
    /// The BTF id of each of [`UNIX_HOOKS`], or zero if the kernel lacks it.
    pub(super) hook_ids: [u32; 2],
    /// The same for [`UNIX_FUNCTIONS`].
    pub(super) function_ids: [u32; 2],
    /// The BTF id of `security_socket_create`, or zero likewise.
    pub(super) socket_create_id: u32,
}

impl KernelLayout {
    pub fn scan(btf: &[u8]) -> Result<Self> {
        let types = Types::index(btf)?;
        Ok(Self {
            offsets: offsets(&types)?,
            hook_ids: UNIX_HOOKS
                .map(|hook| types.function(&format!("bpf_lsm_{hook}")).unwrap_or(0)),
            function_ids: UNIX_FUNCTIONS.map(|name| types.function(name).unwrap_or(0)),
            socket_create_id: types.function("security_socket_create").unwrap_or(0),
        })
    }
}

fn offsets(types: &Types) -> Result<Offsets> {
    let at = |structure, path: &[&str]| {
        let found = types.offset(structure, path);
        found.with_context(|| format!("the kernel's BTF has no {structure}.{}", path.join(".")))
    };
    Ok(Offsets {
        task_mm: at("task_struct", &["mm"])?,
        task_tgid: at("task_struct", &["tgid"])?,
        task_group_leader: at("task_struct", &["group_leader"])?,
        task_thread_pid: at("task_struct", &["thread_pid"])?,
        mm_arg_start: at("mm_struct", &["arg_start"])?,
        mm_arg_end: at("mm_struct", &["arg_end"])?,
        pid_level: at("pid", &["level"])?,
        pid_numbers: at("pid", &["numbers"])?,
        pid_namespace_inum: at("pid_namespace", &["ns", "inum"])?,
        socket_sk: at("socket", &["sk"])?,
        sock_cgroup: at("sock", &["sk_cgrp_data", "cgroup"])?,
        cgroup_kn: at("cgroup", &["kn"])?,
        kernfs_node_id: at("kernfs_node", &["id"])?,
        unix_sock_addr: at("unix_sock", &["addr"])?,
        unix_address_len: at("unix_address", &["len"])?,
        unix_address_name: at("unix_address", &["name"])?,
        sock_addr_uaddr: at("bpf_sock_addr_kern", &["uaddr"])?,
        task_cgroups: at("task_struct", &["cgroups"])?,
        task_nsproxy: at("task_struct", &["nsproxy"])?,
        task_start_boottime: at("task_struct", &["start_boottime"])?,
        css_set_dfl_cgrp: at("css_set", &["dfl_cgrp"])?,
        cgroup_level: at("cgroup", &["level"])?,
        cgroup_ancestors: at("cgroup", &["ancestors"])?,
        kernfs_node_name: at("kernfs_node", &["name"])?,
        nsproxy_net_ns: at("nsproxy", &["net_ns"])?,
        net_cookie: at("net", &["net_cookie"])?,
        sock_peer_pid: at("sock", &["sk_peer_pid"])?,
        sock_peer_cred: at("sock", &["sk_peer_cred"])?,
        cred_egid: at("cred", &["egid"])?,
        sock_addr_sk: at("bpf_sock_addr_kern", &["sk"])?,
        sock_type: at("sock", &["sk_type"])?,
        sock_net: at("sock", &["__sk_common", "skc_net"])?,
        sock_node: at("sock", &["__sk_common", "skc_node"])?,
        net_unix_buckets: at("net", &["unx", "table", "buckets"]).unwrap_or(0),
        sock_addr_uaddrlen: at("bpf_sock_addr_kern", &["uaddrlen"]).unwrap_or(0),
        zero: 0,
    })
}

/// The structures, unions and functions of a BTF file.
struct Types<'a> {
    strings: &'a [u8],
    /// In order of id.
    composites: Vec<Composite<'a>>,
    /// The id of each function, and the offset of its name in `strings`.
    functions: Vec<(u32, u32)>,
}

struct Composite<'a> {
    id: u32,
    name: u32,
    has_bitfields: bool,
    /// Three words each: name, type, offset in bits.
    members: &'a [[u8; 4]],
}

impl<'a> Types<'a> {
    fn index(btf: &'a [u8]) -> Result<Self> {
        ensure!(
            btf.starts_with(&MAGIC.to_ne_bytes()),
            "the kernel's BTF has a wrong magic number"
        );
        let truncated = || anyhow::anyhow!("the kernel's BTF is cut short");
        let header = btf
            .as_chunks::<4>()
            .0
            .first_chunk::<6>()
            .ok_or_else(truncated)?;
        let [_, body, types_at, types_len, strings_at, strings_len] =
            header.map(|word| u32::from_ne_bytes(word) as usize);
        let section = |at, len| btf.get(body + at..body + at + len).ok_or_else(truncated);
        let mut rest = section(types_at, types_len)?.as_chunks::<4>().0;
        let mut types = Self {
            strings: section(strings_at, strings_len)?,
            composites: Vec::new(),
            functions: Vec::new(),
        };
        let mut id = 0;
        while let Some((head, tail)) = rest.split_first_chunk::<TYPE_WORDS>() {
            id += 1;
            let [name, info, _] = head.map(u32::from_ne_bytes);
            let kind = info >> 24 & 0x7f;
            let count = (info & 0xff_ffff) as usize;
            // How many words follow a type of each `BTF_KIND_`, as in the kernel's `btf.h`.
            let words = match kind {
                2 | 7..=12 | 16 | 18 => 0,
                1 | 14 | 17 => 1,
                3 => 3,
                6 | 13 => 2 * count,
                STRUCT | UNION | 15 | 19 => 3 * count,
                // An unknown kind has an unknown size. Newer kinds describe code and come after the
                // types, so it is safe to stop here.
                _ if !types.composites.is_empty() => break,
                _ => bail!("the kernel's BTF has a type of unknown kind {kind}"),
            };
            let (members, after) = tail.split_at_checked(words).ok_or_else(truncated)?;
            if kind == STRUCT || kind == UNION {
                types.composites.push(Composite {
                    id,
                    name,
                    has_bitfields: info >> 31 != 0,
                    members,
                });
            }
            if kind == FUNCTION {
                types.functions.push((id, name));
            }
            rest = after;
        }
        Ok(types)
    }

    fn function(&self, name: &str) -> Option<u32> {
        let mut functions = self.functions.iter();
        let &(id, _) = functions.find(|&&(_, name_at)| self.is_named(name_at, name))?;
        Some(id)
    }

    fn offset(&self, structure: &str, path: &[&str]) -> Option<u32> {
        let mut named = self
            .composites
            .iter()
            .filter(|found| self.is_named(found.name, structure));
        named.find_map(|outermost| {
            let mut id = outermost.id;
            let mut bits = 0_u32;
            for name in path {
                let (member_type, member_bits) = self.member(id, name)?;
                id = member_type;
                bits = bits.checked_add(member_bits)?;
            }
            Some(bits / 8)
        })
    }

    /// The type and bit offset of a member of type `id`, or of an anonymous member of it.
    fn member(&self, id: u32, wanted: &str) -> Option<(u32, u32)> {
        let mut pending = vec![(id, 0_u32)];
        for _ in 0..MAX_VISITS {
            let (id, base) = pending.pop()?;
            let Ok(index) = self.composites.binary_search_by_key(&id, |found| found.id) else {
                continue;
            };
            let composite = &self.composites[index];
            for member in composite.members.as_chunks::<3>().0 {
                let [name, member_type, offset] = member.map(u32::from_ne_bytes);
                let offset = if composite.has_bitfields {
                    offset & 0xff_ffff
                } else {
                    offset
                };
                let bits = base.checked_add(offset)?;
                if self.is_named(name, wanted) {
                    return Some((member_type, bits));
                }
                if name == 0 && pending.len() < MAX_VISITS {
                    pending.push((member_type, bits));
                }
            }
        }
        None
    }

    fn is_named(&self, at: u32, name: &str) -> bool {
        let rest = self
            .strings
            .get(at as usize..)
            .and_then(|rest| rest.strip_prefix(name.as_bytes()));
        rest.is_some_and(|rest| rest.first() == Some(&0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `struct outer { int a; struct { int b; struct outer c; }; }`, a member of its own type, and a function `b`.
    fn sample() -> Vec<u8> {
        let strings = b"\0outer\0a\0b\0c\0";
        let int = [0, 1 << 24, 4, 32];
        let outer = [1, STRUCT << 24 | 3, 12, 7, 1, 0, 0, 2, 0, 0, 3, 32];
        let inner = [0, 1 << 31 | STRUCT << 24 | 2, 8, 9, 1, 5 << 24, 11, 2, 64];
        let function = [9, FUNCTION << 24, 0];
        let types = [&int[..], &outer, &inner, &function].concat();
        let size = size_of_val(&types[..]) as u32;
        let header = [
            u32::from(MAGIC) | 1 << 16,
            24,
            0,
            size,
            size,
            strings.len() as u32,
        ];
        [
            bytemuck::cast_slice(&header),
            bytemuck::cast_slice(&types),
            &strings[..],
        ]
        .concat()
    }

    #[test]
    fn a_function_is_found_by_its_name() {
        let btf = sample();
        let types = Types::index(&btf).unwrap();
        assert_eq!(
            ["b", "outer"].map(|name| types.function(name)),
            [Some(4), None]
        );
    }

    #[test]
    fn members_are_found_inside_anonymous_ones() {
        let btf = sample();
        let types = Types::index(&btf).unwrap();
        assert_eq!(types.offset("outer", &["a"]), Some(0));
        assert_eq!(types.offset("outer", &["b"]), Some(4));
        assert_eq!(types.offset("outer", &["c", "b"]), Some(16));
        assert_eq!(types.offset("outer", &["missing"]), None);
        assert_eq!(types.offset("out", &["a"]), None);
    }

    #[test]
    fn a_truncated_file_is_an_error() {
        let btf = sample();
        assert!((0..btf.len()).all(|len| Types::index(&btf[..len]).is_err()));
    }
}
