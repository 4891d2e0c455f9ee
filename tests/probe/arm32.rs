//! A 32-bit system call on arm64, where only a 32-bit program can make one.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::process::Command;

use nix::sys::memfd::{MFdFlags, memfd_create};

const LOAD_ADDRESS: u32 = 0x10000;
const HEADERS: u32 = 52 + 32;

/// Runs a program that makes the call, and exits with its error number.
pub fn call_32(number: i32, arguments: &[i32]) -> io::Result<()> {
    let mut file = File::from(memfd_create("call32", MFdFlags::empty())?);
    file.write_all(&executable(&code(number, arguments)))?;
    let status = Command::new(format!("/proc/self/fd/{}", file.as_raw_fd())).status()?;
    match status.code() {
        Some(0) => Ok(()),
        Some(errno) => Err(io::Error::from_raw_os_error(errno)),
        None => Err(io::Error::other(status.to_string())),
    }
}

fn code(number: i32, arguments: &[i32]) -> Vec<u32> {
    const SVC: u32 = 0xef00_0000;
    const NEGATE_R0: u32 = 0xe270_0000;
    const CLEAR_R0_IF_NEGATIVE: u32 = 0x43a0_0000;
    const EXIT: i32 = 1;
    let movw = |register: u32, value: i32| {
        let value = u32::from(u16::try_from(value).expect("a number of 16 bits"));
        0xe300_0000 | (value >> 12) << 16 | register << 12 | value & 0xfff
    };
    let argument = |index: u32| movw(index, *arguments.get(index as usize).unwrap_or(&0));
    let call = [movw(7, number), SVC, NEGATE_R0, CLEAR_R0_IF_NEGATIVE];
    Vec::from_iter((0..5).map(argument).chain(call).chain([movw(7, EXIT), SVC]))
}

/// An ELF file of one segment, which holds the headers and then `code`.
fn executable(code: &[u32]) -> Vec<u8> {
    let pair = |low: u32, high: u32| low | high << 16;
    let size = HEADERS + 4 * code.len() as u32;
    let identity = [u32::from_le_bytes(*b"\x7fELF"), 0x01_01_01, 0, 0];
    let executable = 2;
    let arm = 40;
    let eabi_5 = 0x0500_0000;
    let header = [
        pair(executable, arm),
        1,
        LOAD_ADDRESS + HEADERS,
        52,
        0,
        eabi_5,
    ];
    let table_sizes = [pair(52, 32), pair(1, 0), 0];
    let load = 1;
    let read_and_execute = 5;
    let segment = [
        load,
        0,
        LOAD_ADDRESS,
        LOAD_ADDRESS,
        size,
        size,
        read_and_execute,
        0x10000,
    ];
    let words = [&identity[..], &header, &table_sizes, &segment, code].concat();
    words.into_iter().flat_map(u32::to_le_bytes).collect()
}
