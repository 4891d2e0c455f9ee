//! The kernel's interfaces, for every process of fence, the root helper included. This crate has the
//! only `unsafe` outside the kernel programs, and no public function has a safety precondition.

// System calls that no crate wraps safely. Only these modules may use `unsafe`.
#[allow(unsafe_code, reason = "raw system calls")]
pub mod bpf;
#[allow(unsafe_code, reason = "raw system calls")]
pub mod bpf_map;
#[allow(unsafe_code, reason = "raw system calls")]
pub mod fanotify;
#[allow(unsafe_code, reason = "raw system calls")]
pub mod fd;
#[allow(unsafe_code, reason = "raw system calls")]
pub mod file_handle;
#[allow(unsafe_code, reason = "raw system calls")]
pub mod lease;
#[allow(unsafe_code, reason = "raw system calls")]
pub mod mount;
#[allow(unsafe_code, reason = "raw system calls")]
pub mod process;
#[allow(unsafe_code, reason = "raw system calls")]
pub mod seccomp;
#[allow(unsafe_code, reason = "raw system calls")]
pub mod signal;
#[allow(unsafe_code, reason = "raw system calls")]
pub mod socket;
#[allow(unsafe_code, reason = "raw system calls")]
pub mod terminal;
#[allow(unsafe_code, reason = "raw system calls")]
pub mod time_of_death;

// Safe code that both the helper and the supervisor need.
pub mod cgroup;
pub mod identity;
pub mod ip_socket;
pub mod log_file;
pub mod mount_table;
pub mod netlink;
pub mod program;

use std::io;

/// Turns a system call's -1 into the error in `errno`.
fn check(result: impl Into<libc::c_long>) -> io::Result<libc::c_long> {
    match result.into() {
        -1 => Err(io::Error::last_os_error()),
        value => Ok(value),
    }
}
