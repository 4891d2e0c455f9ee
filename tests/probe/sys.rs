//! The calls that no safe wrapper makes.
#![expect(
    unsafe_code,
    reason = "raw system calls are what these attempts are about"
)]

use std::fs::File;
use std::io;
use std::net::IpAddr;
use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd};

use nix::errno::Errno;
use nix::sys::signal::SigSet;
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};
use socket2::Socket;

const FIRST_PASSED: i32 = 3;

/// Undoes what the suite inherited: `nohup` ignores SIGHUP, and a script's `&` SIGINT and SIGQUIT.
pub fn default_signals() {
    for signal in 1..=libc::SIGRTMAX() {
        // SAFETY: the default disposition runs no code. Signals that cannot be changed are left alone.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
    SigSet::empty().thread_set_mask().expect("unblock signals");
}

pub fn io_uring_setup() -> io::Result<()> {
    let mut parameters = [0_u64; 15];
    // SAFETY: the kernel reads and writes `struct io_uring_params`, which is these 120 bytes.
    Errno::result(unsafe { libc::syscall(libc::SYS_io_uring_setup, 1, parameters.as_mut_ptr()) })?;
    Ok(())
}

pub fn forbid_making_fifos() -> io::Result<()> {
    const MAKE_FIFO: u64 = 1 << 10;
    const REFER: u64 = 1 << 13;
    let handled = MAKE_FIFO | REFER;
    rustix::thread::set_no_new_privs(true)?;
    // SAFETY: the kernel reads the first field of `struct landlock_ruleset_attr`, which is these 8 bytes.
    // The second call takes only integers.
    unsafe {
        let rules = libc::syscall(libc::SYS_landlock_create_ruleset, &handled, 8_usize, 0);
        Errno::result(libc::syscall(
            libc::SYS_landlock_restrict_self,
            Errno::result(rules)?,
            0,
        ))?;
    }
    Ok(())
}

pub fn bpf() -> io::Result<()> {
    const NO_SUCH_COMMAND: i32 = 0x7fff;
    // SAFETY: with a size of zero, the kernel does not follow the pointer.
    match Errno::result(unsafe { libc::syscall(libc::SYS_bpf, NO_SUCH_COMMAND, 0, 0) }) {
        Ok(_) | Err(Errno::EINVAL) => Ok(()),
        Err(errno) => Err(errno.into()),
    }
}

#[cfg(target_arch = "x86_64")]
pub fn call_32(number: i32, arguments: &[i32]) -> io::Result<()> {
    let argument = |index: usize| arguments.get(index).copied().unwrap_or(0);
    let result: i32;
    // SAFETY: the arguments are small integers, at which this process has no memory. rbx, which Rust reserves, is swapped
    // back, and the registers that old kernels clear on this entry are declared.
    unsafe {
        std::arch::asm!(
            "xchg {first}, rbx",
            "int 0x80",
            "xchg {first}, rbx",
            first = inout(reg) i64::from(argument(0)) => _,
            inout("eax") number => result,
            in("ecx") argument(1),
            in("edx") argument(2),
            in("esi") 0, in("edi") 0,
            out("r8") _, out("r9") _, out("r10") _, out("r11") _,
        );
    }
    match result {
        0.. => Ok(()),
        _ => Err(io::Error::from_raw_os_error(-result)),
    }
}

#[cfg(target_arch = "aarch64")]
pub use crate::arm32::call_32;

pub fn freeze_map(pid: i32, name: &str) -> io::Result<()> {
    const GET_INFO: i32 = 15;
    const FREEZE: i32 = 22;
    /// Where `struct bpf_map_info` has the name.
    const NAME_AT: usize = 24;
    let process = Pid::from_raw(pid).ok_or(io::ErrorKind::InvalidInput)?;
    let process = pidfd_open(process, PidfdFlags::empty())?;
    for fd in (0..256).flat_map(|number| pidfd_getfd(&process, number, PidfdGetfdFlags::empty())) {
        let mut info = [0_u8; 40];
        let fd = fd.as_raw_fd() as u64;
        let mut attributes = [fd | (info.len() as u64) << 32, info.as_mut_ptr() as u64];
        // SAFETY: the attributes are a descriptor, and the size and address of `info`.
        unsafe { libc::syscall(libc::SYS_bpf, GET_INFO, attributes.as_mut_ptr(), 16) };
        if info[NAME_AT..].starts_with(name.as_bytes()) {
            // SAFETY: the only attribute is the descriptor.
            Errno::result(unsafe { libc::syscall(libc::SYS_bpf, FREEZE, &fd, 4) })?;
            return Ok(());
        }
    }
    Err(io::ErrorKind::NotFound.into())
}

/// Puts `socket` where socket activation has its first, to be kept by an exec.
pub fn pass(socket: Socket) -> io::Result<()> {
    socket.set_cloexec(false)?;
    // SAFETY: this process is about to exec, and nothing else in it uses that descriptor.
    Errno::result(unsafe { libc::dup2(socket.into_raw_fd(), FIRST_PASSED) })?;
    Ok(())
}

pub fn take_passed() -> Socket {
    // SAFETY: it is called once, and the descriptor was inherited for this purpose.
    unsafe { Socket::from_raw_fd(FIRST_PASSED) }
}

pub fn clone_into(cgroup: &File) -> io::Result<()> {
    const CLONE_INTO_CGROUP: u64 = 1 << 33;
    // SAFETY: `clone_args` is all integers, for which zero is valid.
    let mut args: libc::clone_args = unsafe { std::mem::zeroed() };
    args.flags = CLONE_INTO_CGROUP;
    args.exit_signal = libc::SIGCHLD as u64;
    args.cgroup = cgroup.as_raw_fd() as u64;
    // SAFETY: `args` is as large as stated. With no stack and no CLONE_VM this is a fork, of a process
    // with one thread.
    let child = Errno::result(unsafe {
        libc::syscall(libc::SYS_clone3, &raw const args, size_of_val(&args))
    })?;
    if child == 0 {
        std::process::exit(0);
    }
    nix::sys::wait::wait()?;
    Ok(())
}

pub fn push_input(byte: u8) -> io::Result<()> {
    // SAFETY: TIOCSTI reads one byte through the pointer.
    Errno::result(unsafe { libc::ioctl(0, libc::TIOCSTI, &raw const byte) })?;
    Ok(())
}

pub fn fast_open_without_cookie(socket: &Socket) -> io::Result<()> {
    set_option(
        socket,
        libc::IPPROTO_TCP,
        libc::TCP_FASTOPEN_NO_COOKIE,
        &1_i32.to_ne_bytes(),
    )
}

/// Makes the socket's packets leave for `hop`, whatever address they are sent to.
pub fn route_through(socket: &Socket, hop: IpAddr) -> io::Result<()> {
    match hop {
        IpAddr::V4(hop) => {
            // Padding, then a loose source route: type, length, pointer, one address.
            let option = [&[1, 131, 7, 4], &hop.octets()[..]].concat();
            set_option(socket, libc::IPPROTO_IP, libc::IP_OPTIONS, &option)
        }
        IpAddr::V6(hop) => {
            // A segment routing header with two segments; the kernel puts the destination in the first.
            let header = [&[0, 4, 4, 1, 1, 0, 0, 0], &[0; 16][..], &hop.octets()].concat();
            set_option(socket, libc::IPPROTO_IPV6, libc::IPV6_RTHDR, &header)
        }
    }
}

fn set_option(socket: &Socket, level: i32, name: i32, value: &[u8]) -> io::Result<()> {
    let length = value.len() as libc::socklen_t;
    // SAFETY: the kernel reads `length` bytes, which is all of `value`.
    Errno::result(unsafe {
        libc::setsockopt(
            socket.as_raw_fd(),
            level,
            name,
            value.as_ptr().cast(),
            length,
        )
    })?;
    Ok(())
}
