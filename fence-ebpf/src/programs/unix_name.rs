//! The names of Unix sockets, as the kernel keeps them.

use aya_ebpf::helpers::generated::{bpf_probe_read_kernel, bpf_probe_read_kernel_str};
use fence_common::table::{UnixName, UnixRole};

use super::maps::{UNIX_NAMES, setting};
use super::process::member;

/// The size of `sun_family`, which precedes the name.
const FAMILY: u32 = 2;

/// A [`UnixName`] as 64-bit words, which the verifier tracks eight times as fast as bytes.
#[derive(Default)]
pub struct Name(pub [u64; size_of::<UnixName>() / 8]);

/// A `struct sockaddr_un` in the kernel's memory.
#[derive(Clone, Copy)]
pub struct UnixAddress {
    pub at: u64,
    pub len: u32,
}

impl UnixAddress {
    /// The address of the `struct sock` at `socket`. An accepted socket has that of its listener.
    #[inline(always)]
    pub fn of_socket(socket: u64) -> Option<Self> {
        let address: u64 = member(socket, setting!(offsets.unix_sock_addr));
        (address != 0).then(|| Self {
            at: address + u64::from(setting!(offsets.unix_address_name)),
            len: member(address, setting!(offsets.unix_address_len)),
        })
    }

    #[inline(always)]
    pub fn is_abstract(self) -> bool {
        member::<u8>(self.at, FAMILY) == 0
    }

    #[inline(always)]
    pub fn read_into(self, name: &mut Name) {
        let len = self.len.wrapping_sub(FAMILY) & 127;
        // SAFETY: the mask keeps the copy within `name`.
        unsafe { bpf_probe_read_kernel(name.0.as_mut_ptr().cast(), len, self.name()) };
    }

    /// For an address as a program passed it, in which anything may follow the path's end.
    #[inline(always)]
    pub fn read_path_into(self, name: &mut Name) {
        let size = size_of::<Name>() as u32;
        // SAFETY: the helper writes no more than the size of `name`.
        unsafe { bpf_probe_read_kernel_str(name.0.as_mut_ptr().cast(), size, self.name()) };
    }

    /// The role of a socket that is bound to this address.
    #[inline(always)]
    pub fn role(self) -> UnixRole {
        let mut name = Name::default();
        self.read_into(&mut name);
        name.role()
    }

    #[inline(always)]
    fn name(self) -> *const core::ffi::c_void {
        (self.at + u64::from(FAMILY)) as *const _
    }
}

impl Name {
    #[inline(always)]
    pub fn role(&self) -> UnixRole {
        let role = UNIX_NAMES.get_ptr(bytemuck::cast_ref::<_, UnixName>(&self.0));
        // SAFETY: the kernel keeps a map's value alive until the program returns.
        role.map_or(UnixRole::NONE, |role| unsafe { *role })
    }
}
