//! `bpf` calls that aya does not offer: attaching a program so that it outlives this process, which
//! aya's links do not, and loading programs for hooks that aya finds slowly or does not support.

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use aya_obj::Function;
use aya_obj::generated::{bpf_attr, bpf_func_info, bpf_map_info, bpf_prog_info, bpf_prog_type};

use super::check;

/// Where the kernel publishes its types.
pub const KERNEL_BTF: &str = "/sys/kernel/btf/vmlinux";

// The commands whose attributes hold pointers.
const PROG_LOAD: u32 = 5;
const OBJ_PIN: u32 = 6;
const OBJ_GET: u32 = 7;
const OBJ_GET_INFO_BY_FD: u32 = 15;
const PROG_QUERY: u32 = 16;
const RAW_TRACEPOINT_OPEN: u32 = 17;
/// `BPF_F_ALLOW_MULTI`: programs on ancestor and descendant cgroups run too, and any can deny.
const ALLOW_MULTI: u32 = 2;
const REPLACE: u32 = 4;

/// The commands whose attributes are only integers.
#[derive(Clone, Copy)]
enum Command {
    ProgAttach = 8,
    ProgDetach = 9,
    ProgGetFdById = 13,
    MapGetFdById = 14,
    BtfGetFdById = 19,
    LinkCreate = 28,
    ProgBindMap = 35,
    Invalid = 0x7fff,
}

/// Lets a `bytemuck::Pod` type be the key or value of an aya map.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Plain<T>(pub T);

// SAFETY: `Plain<T>` has the layout of `T`, and `bytemuck::Pod` guarantees what `aya::Pod`
// requires: no padding, and every bit pattern is valid.
unsafe impl<T: bytemuck::Pod> aya::Pod for Plain<T> {}

/// What a program is loaded for. A number is the BTF id of a kernel function.
#[derive(Clone, Copy)]
pub enum HookType {
    UnixConnect,
    UnixSend,
    /// An LSM hook, for one cgroup.
    Security(u32),
    /// The function's result, which the program may override.
    ModifyReturn(u32),
}

impl HookType {
    pub fn attach_type(self) -> u32 {
        match self {
            Self::UnixConnect => 49,
            Self::UnixSend => 50,
            Self::Security(_) => 43,
            Self::ModifyReturn(_) => 26,
        }
    }
}

/// Opens the type information that `program` was loaded with.
pub fn types_of(program: BorrowedFd) -> io::Result<OwnedFd> {
    // SAFETY: `bpf_prog_info` holds only integers.
    let info: bpf_prog_info = unsafe { info(program) }?;
    open(Command::BtfGetFdById, [info.btf_id, 0, 0, 0])
}

/// `map` must be a map. For anything else the numbers mean nothing.
pub fn map_info(map: BorrowedFd) -> io::Result<bpf_map_info> {
    // SAFETY: `bpf_map_info` holds only integers.
    unsafe { info(map) }
}

/// # Safety
///
/// Any bytes must be a valid `T`.
unsafe fn info<T>(object: BorrowedFd) -> io::Result<T> {
    let mut info = std::mem::MaybeUninit::<T>::zeroed();
    let [low, high] = bytemuck::cast(info.as_mut_ptr() as u64);
    let mut attributes: [u32; 4] = [number(object), size_of::<T>() as u32, low, high];
    let size = size_of_val(&attributes);
    // SAFETY: the kernel writes within `attributes` and `info`. Any pointers in `info` are null, so it
    // follows none.
    unsafe {
        check(libc::syscall(
            libc::SYS_bpf,
            OBJ_GET_INFO_BY_FD,
            &raw mut attributes,
            size,
        ))?;
        Ok(info.assume_init())
    }
}

/// Loads `function` as a program. One that has a callback needs the `object_types` of its object.
pub fn load(
    function: &Function,
    license: &CStr,
    hook_type: HookType,
    object_types: Option<BorrowedFd>,
) -> io::Result<OwnedFd> {
    let code = &function.instructions;
    let descriptions = &function.func_info.func_info;
    let (program_type, hook_id) = match hook_type {
        HookType::UnixConnect | HookType::UnixSend => {
            (bpf_prog_type::BPF_PROG_TYPE_CGROUP_SOCK_ADDR, 0)
        }
        HookType::Security(id) => (bpf_prog_type::BPF_PROG_TYPE_LSM, id),
        HookType::ModifyReturn(id) => (bpf_prog_type::BPF_PROG_TYPE_TRACING, id),
    };
    // SAFETY: `bpf_attr` holds only integers, so all zeros is valid. `code`, `descriptions` and
    // `license` outlive the call, and the kernel only reads them, within their lengths. It returns
    // a new descriptor that nothing else owns.
    unsafe {
        let mut attributes: bpf_attr = std::mem::zeroed();
        let load = &mut attributes.__bindgen_anon_3;
        load.prog_type = program_type as u32;
        load.expected_attach_type = hook_type.attach_type();
        load.insns = code.as_ptr() as u64;
        load.insn_cnt = code.len() as u32;
        load.license = license.as_ptr() as u64;
        load.attach_btf_id = hook_id;
        if let Some(object_types) = object_types {
            load.prog_btf_fd = number(object_types);
            load.func_info = descriptions.as_ptr() as u64;
            load.func_info_cnt = descriptions.len() as u32;
            load.func_info_rec_size = size_of::<bpf_func_info>() as u32;
        }
        let size = size_of_val(&attributes);
        let program = check(libc::syscall(
            libc::SYS_bpf,
            PROG_LOAD,
            &raw mut attributes,
            size,
        ))?;
        Ok(OwnedFd::from_raw_fd(program as i32))
    }
}

/// Attaches `program` until it is detached or `cgroup` is removed.
pub fn attach(program: BorrowedFd, cgroup: BorrowedFd, attach_type: u32) -> io::Result<()> {
    let attributes = [number(cgroup), number(program), attach_type, ALLOW_MULTI];
    run(Command::ProgAttach, attributes)?;
    Ok(())
}

/// Puts `program` in the place of the attached one with the id `old`, in one step.
pub fn replace(
    old: u32,
    program: BorrowedFd,
    cgroup: BorrowedFd,
    attach_type: u32,
) -> io::Result<()> {
    let old = open(Command::ProgGetFdById, [old, 0, 0, 0])?;
    let flags = ALLOW_MULTI | REPLACE;
    let attributes = [
        number(cgroup),
        number(program),
        attach_type,
        flags,
        number(old.as_fd()),
    ];
    run(Command::ProgAttach, attributes)?;
    Ok(())
}

pub fn open_map(id: u32) -> io::Result<OwnedFd> {
    open(Command::MapGetFdById, [id, 0, 0, 0])
}

/// Keeps `map` for as long as `program`, which need not use it.
pub fn bind_map(program: BorrowedFd, map: BorrowedFd) -> io::Result<()> {
    run(Command::ProgBindMap, [number(program), number(map), 0])?;
    Ok(())
}

pub fn detach(program_id: u32, cgroup: BorrowedFd, attach_type: u32) -> io::Result<()> {
    let program = open(Command::ProgGetFdById, [program_id, 0, 0, 0])?;
    let attributes = [number(cgroup), number(program.as_fd()), attach_type, 0];
    run(Command::ProgDetach, attributes)?;
    Ok(())
}

/// Attaches for as long as the returned descriptor is open.
pub fn link(program: BorrowedFd, cgroup: BorrowedFd, attach_type: u32) -> io::Result<OwnedFd> {
    open(
        Command::LinkCreate,
        [number(program), number(cgroup), attach_type, 0],
    )
}

/// Like [`link`], to the function that the program was loaded for.
pub fn link_to_function(program: BorrowedFd, attach_type: u32) -> io::Result<OwnedFd> {
    open(Command::LinkCreate, [number(program), 0, attach_type, 0])
}

/// Like [`link`], to a tracepoint.
pub fn link_to_tracepoint(program: BorrowedFd, tracepoint: &CStr) -> io::Result<OwnedFd> {
    let link = run_with_name(RAW_TRACEPOINT_OPEN, tracepoint, number(program))?;
    // SAFETY: the command returns a new descriptor that nothing else owns.
    Ok(unsafe { OwnedFd::from_raw_fd(link as i32) })
}

/// Keeps a link, a map or a program for as long as the file `path` exists, which must be in a BPF
/// filesystem.
pub fn persist(object: BorrowedFd, path: &Path) -> io::Result<()> {
    let path = CString::new(path.as_os_str().as_bytes())?;
    run_with_name(OBJ_PIN, &path, number(object))?;
    Ok(())
}

/// Opens what [`persist`] has kept.
pub fn open_persisted(path: &Path) -> io::Result<OwnedFd> {
    let path = CString::new(path.as_os_str().as_bytes())?;
    let object = run_with_name(OBJ_GET, &path, 0)?;
    // SAFETY: the command returns a new descriptor that nothing else owns.
    Ok(unsafe { OwnedFd::from_raw_fd(object as i32) })
}

/// Runs one of the commands whose attributes are a string and a descriptor.
fn run_with_name(command: u32, name: &CStr, descriptor: u32) -> io::Result<libc::c_long> {
    assert!([OBJ_PIN, OBJ_GET, RAW_TRACEPOINT_OPEN].contains(&command));
    let [low, high] = bytemuck::cast(name.as_ptr() as u64);
    let attributes: [u32; 4] = [low, high, descriptor, 0];
    let size = size_of_val(&attributes);
    // SAFETY: the kernel only reads `attributes` and `name`, which both outlive the call.
    check(unsafe { libc::syscall(libc::SYS_bpf, command, &attributes, size) })
}

/// The ids of the programs on one hook of `cgroup` itself.
pub fn attached(cgroup: BorrowedFd, attach_type: u32) -> io::Result<Vec<u32>> {
    /// The most that the kernel allows on one hook.
    const MAX_PROGRAMS: usize = 64;
    let mut ids = vec![0_u32; MAX_PROGRAMS];
    // SAFETY: `bpf_attr` holds only integers, so all zeros is valid. The kernel writes at most
    // `prog_cnt` ids to `ids`, which has room for them, and otherwise only within `attributes`.
    unsafe {
        let mut attributes: bpf_attr = std::mem::zeroed();
        let query = &mut attributes.query;
        query.__bindgen_anon_1.target_fd = number(cgroup);
        query.attach_type = attach_type;
        query.prog_ids = ids.as_mut_ptr() as u64;
        query.__bindgen_anon_2.prog_cnt = MAX_PROGRAMS as u32;
        let size = size_of_val(&attributes);
        check(libc::syscall(
            libc::SYS_bpf,
            PROG_QUERY,
            &raw mut attributes,
            size,
        ))?;
        ids.truncate(attributes.query.__bindgen_anon_2.prog_cnt as usize);
    }
    Ok(ids)
}

/// Whether `bpf` is allowed by seccomp. Tries an invalid command, which fails with EINVAL only if
/// it reaches the kernel's handler.
pub fn is_callable() -> bool {
    let tried = run(Command::Invalid, [0; 4]);
    tried.is_err_and(|error| error.raw_os_error() == Some(libc::EINVAL))
}

fn number(fd: BorrowedFd) -> u32 {
    fd.as_raw_fd() as u32
}

/// Runs a command that returns a new descriptor.
fn open(command: Command, attributes: [u32; 4]) -> io::Result<OwnedFd> {
    assert!(matches!(
        command,
        Command::ProgGetFdById
            | Command::MapGetFdById
            | Command::BtfGetFdById
            | Command::LinkCreate
    ));
    let opened = run(command, attributes)?;
    // SAFETY: each of these commands returns a new descriptor that nothing else owns.
    Ok(unsafe { OwnedFd::from_raw_fd(opened as i32) })
}

fn run<const N: usize>(command: Command, attributes: [u32; N]) -> io::Result<libc::c_long> {
    let size = size_of_val(&attributes);
    // SAFETY: `attributes` is valid for `size` bytes. Every `Command` only reads it, and takes none
    // of it for a pointer.
    check(unsafe { libc::syscall(libc::SYS_bpf, command as u32, &attributes, size) })
}
