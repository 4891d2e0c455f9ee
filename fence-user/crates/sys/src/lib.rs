//! System calls that no crate wraps safely. This is the only `unsafe` outside the kernel programs.

#![allow(unsafe_code)]

pub mod bpf;
pub mod cgroup;
pub mod fd;
pub mod identity;
pub mod ip_socket;
pub mod mount;
pub mod mount_table;
pub mod netlink;
pub mod process;
pub mod program;
pub mod seccomp;
pub mod signal;
pub mod socket;

use std::io;

fn check(result: impl Into<libc::c_long>) -> io::Result<libc::c_long> {
    match result.into() {
        -1 => Err(io::Error::last_os_error()),
        value => Ok(value),
    }
}
