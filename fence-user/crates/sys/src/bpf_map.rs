//! Empties an eBPF map whatever its keys and values are, which aya's typed maps cannot do.

use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr;

use aya_obj::generated::{BPF_F_RDONLY_PROG, bpf_cmd, bpf_map_info, bpf_map_type};

use super::{bpf, check};

/// Makes `map` as it was when it was created. No program may be writing to it.
///
/// Constants stay as they are. So does an array of cgroups, which its next user overwrites, and storage
/// in sockets, which goes with them.
pub fn empty(map: BorrowedFd) -> io::Result<()> {
    use bpf_map_type::*;
    let map = Map {
        fd: map,
        info: bpf::map_info(map)?,
    };
    match bpf_map_type::try_from(map.info.type_) {
        _ if map.info.map_flags & BPF_F_RDONLY_PROG != 0 => Ok(()),
        Ok(BPF_MAP_TYPE_CGROUP_ARRAY | BPF_MAP_TYPE_SK_STORAGE) => Ok(()),
        Ok(BPF_MAP_TYPE_HASH | BPF_MAP_TYPE_LRU_HASH) => map.empty_hash(),
        Ok(BPF_MAP_TYPE_LPM_TRIE) => map.empty_trie(),
        Ok(BPF_MAP_TYPE_ARRAY) => map.zero_array(),
        Ok(BPF_MAP_TYPE_RINGBUF) => map.skip_records(),
        _ => Err(ErrorKind::Unsupported.into()),
    }
}

struct Map<'a> {
    fd: BorrowedFd<'a>,
    info: bpf_map_info,
}

impl Map<'_> {
    fn empty_hash(&self) -> io::Result<()> {
        let mut next = self.key_after(None)?;
        while let Some(key) = next {
            // The search goes on from a key only while that is in the map.
            next = self.key_after(Some(&key))?;
            self.run(bpf_cmd::BPF_MAP_DELETE_ELEM, Some(&key), None)?;
        }
        Ok(())
    }

    /// Asks only for the first key, since asking for a later one is unsafe on some releases of 6.1.
    fn empty_trie(&self) -> io::Result<()> {
        while let Some(key) = self.key_after(None)? {
            self.run(bpf_cmd::BPF_MAP_DELETE_ELEM, Some(&key), None)?;
        }
        Ok(())
    }

    fn zero_array(&self) -> io::Result<()> {
        let mut zeros = vec![0; self.info.value_size as usize];
        for index in 0..self.info.max_entries {
            let key = index.to_ne_bytes();
            self.run(bpf_cmd::BPF_MAP_UPDATE_ELEM, Some(&key), Some(&mut zeros))?;
        }
        Ok(())
    }

    fn key_after(&self, key: Option<&[u8]>) -> io::Result<Option<Vec<u8>>> {
        let mut next = vec![0; self.info.key_size as usize];
        match self.run(bpf_cmd::BPF_MAP_GET_NEXT_KEY, key, Some(&mut next)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            result => result.map(|()| Some(next)),
        }
    }

    /// `other` is the value or the next key, and must have that size.
    fn run(
        &self,
        command: bpf_cmd,
        key: Option<&[u8]>,
        other: Option<&mut [u8]>,
    ) -> io::Result<()> {
        let key = key.map_or(ptr::null(), <[u8]>::as_ptr);
        let other = other.map_or(ptr::null_mut(), <[u8]>::as_mut_ptr);
        let attributes = [self.fd.as_raw_fd() as u64, key as u64, other as u64];
        let size = size_of_val(&attributes);
        // SAFETY: the callers above give buffers of the sizes that the kernel reports for this map.
        check(unsafe { libc::syscall(libc::SYS_bpf, command as u32, &attributes, size) })?;
        Ok(())
    }

    /// Moves a ring's consumer to where its producer is. Each position is the first word of a page.
    fn skip_records(&self) -> io::Result<()> {
        let producer = self.with_page(1, libc::PROT_READ, |position| {
            // SAFETY: the page is mapped for reading.
            unsafe { position.read_volatile() }
        })?;
        self.with_page(0, libc::PROT_READ | libc::PROT_WRITE, |position| {
            // SAFETY: the page is mapped for writing.
            unsafe { position.write_volatile(producer) }
        })
    }

    fn with_page<T>(
        &self,
        number: usize,
        protection: libc::c_int,
        access: impl FnOnce(*mut usize) -> T,
    ) -> io::Result<T> {
        let fd = self.fd.as_raw_fd();
        // SAFETY: this makes a new mapping, which nothing else refers to, and removes it again.
        unsafe {
            let size = libc::sysconf(libc::_SC_PAGESIZE) as usize;
            let offset = (number * size) as libc::off_t;
            let page = libc::mmap(
                ptr::null_mut(),
                size,
                protection,
                libc::MAP_SHARED,
                fd,
                offset,
            );
            if page == libc::MAP_FAILED {
                return Err(io::Error::last_os_error());
            }
            let result = access(page.cast());
            libc::munmap(page, size);
            Ok(result)
        }
    }
}
