//! Reads the arguments of a paused call, for the tracer and the mount server. Each read fails if the
//! calling process is not dumpable.

use std::ffi::{CStr, OsStr};
use std::fs::{self, File};
use std::io::{IoSliceMut, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use fence_core::receipt::{CommandLine, caps};
use fence_sys::seccomp::Call;
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;

/// More than a receipt keeps, so that a secret is masked before the line is cut.
const COMMAND_BYTES: u64 = 16 << 10;
pub const MAX_ADDRESS: usize = size_of::<libc::sockaddr_un>();

/// The thread that made a paused call.
pub struct CallingThread<'a>(pub &'a Call);

/// Where a call has a path. Each number is the position of an argument.
#[derive(Clone, Copy)]
pub enum PathArgument {
    /// A relative path starts in the working directory.
    Plain(u8),
    /// A directory's descriptor, and the path in the argument after it.
    At(u8),
}

pub enum UnixAddress {
    /// Absolute.
    Path(PathBuf),
    Abstract(Vec<u8>),
}

impl CallingThread<'_> {
    pub fn argument(&self, position: u8) -> u64 {
        self.0.arguments[usize::from(position)]
    }

    /// Up to `length` bytes at the address in an argument. Fewer if the mapping ends first.
    pub fn memory(&self, position: u8, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        let from = RemoteIoVec {
            base: self.argument(position) as usize,
            len: length,
        };
        let thread = Pid::from_raw(self.0.thread as i32);
        let read = process_vm_readv(thread, &mut [IoSliceMut::new(&mut bytes)], &[from]).ok()?;
        bytes.truncate(read);
        Some(bytes)
    }

    /// The path in an argument, made absolute.
    pub fn path(&self, argument: PathArgument) -> Option<PathBuf> {
        let (directory, position) = match argument {
            PathArgument::Plain(position) => (libc::AT_FDCWD, position),
            PathArgument::At(position) => (self.argument(position) as i32, position + 1),
        };
        let bytes = self.memory(position, libc::PATH_MAX as usize)?;
        let path = CStr::from_bytes_until_nul(&bytes).ok()?;
        self.absolute(directory, path.to_bytes())
    }

    /// `None` for an address of another family.
    pub fn unix_address(&self, position: u8) -> Option<UnixAddress> {
        let length = (self.argument(position + 1) as u32 as usize).min(MAX_ADDRESS);
        let bytes = self.memory(position, length)?;
        match bytes.strip_prefix(&(libc::AF_UNIX as u16).to_ne_bytes())? {
            [0, name @ ..] => Some(UnixAddress::Abstract(name.into())),
            padded => {
                let path = padded.split(|&byte| byte == 0).next()?;
                self.absolute(libc::AT_FDCWD, path).map(UnixAddress::Path)
            }
        }
    }

    /// Its root directory, which in a nested sandbox is not the jail's.
    pub fn root(&self) -> PathBuf {
        self.proc_entry("root")
    }

    pub fn command(&self) -> CommandLine {
        let mut bytes = Vec::new();
        let _ = File::open(self.proc_entry("cmdline"))
            .and_then(|file| file.take(COMMAND_BYTES).read_to_end(&mut bytes));
        let words = bytes.split_inclusive(|&byte| byte == 0);
        let words = words.map(|word| word.strip_suffix(&[0]).unwrap_or(word));
        CommandLine::whole(words).abridged(caps::OTHER_COMMAND_BYTES)
    }

    fn absolute(&self, directory: i32, path: &[u8]) -> Option<PathBuf> {
        let path = Path::new(OsStr::from_bytes(path));
        if path.as_os_str().is_empty() {
            return None;
        }
        if path.is_absolute() {
            return Some(path.into());
        }
        let link = match directory {
            libc::AT_FDCWD => self.proc_entry("cwd"),
            number => self.proc_entry(&format!("fd/{number}")),
        };
        // The link of a pipe or a socket is not a path.
        let start = fs::read_link(link).ok()?;
        start.is_absolute().then(|| start.join(path))
    }

    fn proc_entry(&self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.0.thread).into()
    }
}
