//! Attachments that last as long as their cgroup. aya's are links, which die with the process.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use super::check;

const PROG_ATTACH: u32 = 8;
const PROG_DETACH: u32 = 9;
const PROG_GET_FD_BY_ID: u32 = 13;
/// Programs of ancestors and descendants run as well, and any of them can refuse.
const ALLOW_MULTI: u32 = 2;

/// A key or value of a map.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Plain<T>(pub T);

// SAFETY: `bytemuck::Pod` promises what `aya::Pod` asks: no padding, and any bytes are a value.
unsafe impl<T: bytemuck::Pod> aya::Pod for Plain<T> {}

pub fn attach(program: BorrowedFd, cgroup: BorrowedFd, attach_type: u32) -> io::Result<()> {
    bpf(
        PROG_ATTACH,
        [number(cgroup), number(program), attach_type, ALLOW_MULTI],
    )
    .map(drop)
}

pub fn detach(program_id: u32, cgroup: BorrowedFd, attach_type: u32) -> io::Result<()> {
    let program = bpf(PROG_GET_FD_BY_ID, [program_id, 0, 0, 0])?;
    // SAFETY: the call returned a new descriptor that nothing else owns.
    let program = unsafe { OwnedFd::from_raw_fd(program as i32) };
    bpf(
        PROG_DETACH,
        [number(cgroup), program.as_raw_fd() as u32, attach_type, 0],
    )
    .map(drop)
}

fn number(fd: BorrowedFd) -> u32 {
    fd.as_raw_fd() as u32
}

fn bpf(command: u32, attributes: [u32; 4]) -> io::Result<libc::c_long> {
    // SAFETY: these commands only read their attributes, which hold no pointers.
    check(unsafe {
        libc::syscall(
            libc::SYS_bpf,
            command,
            &attributes,
            size_of_val(&attributes),
        )
    })
}
