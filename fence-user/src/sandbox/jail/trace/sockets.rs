//! Works out whether a Unix socket will be refused: it is the host's, and is not listed.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, Metadata};
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use fence_sys::netlink::sockets::unix_names;
use fence_wire::jail_paths::JAIL_EVENTS;
use procfs::process::{Process, all_processes};
use rustix::time::{ClockId, clock_gettime};

use super::caller::UnixAddress;
use super::types::SocketRules;
use crate::os::resolved_path::ResolvedPath;
use crate::sandbox::jail::own_process::is_own_process;

const MAX_REMEMBERED: usize = 4096;

pub struct Sockets {
    rules: SocketRules,
    /// The inodes of the sockets that were bound before the command started.
    earlier: HashSet<u64>,
    started: (i64, i64),
    /// The inodes of some sockets that the job was seen to hold.
    of_job: HashSet<u64>,
}

impl Sockets {
    /// Call it before any command starts.
    pub fn new(rules: SocketRules) -> Self {
        // The clock that file times come from.
        let now = clock_gettime(ClockId::RealtimeCoarse);
        Self {
            rules,
            earlier: bound(|_| true).into_iter().collect(),
            started: (now.tv_sec, now.tv_nsec),
            of_job: HashSet::new(),
        }
    }

    /// The socket as a rule would name it, if it will be refused.
    pub fn refused(&mut self, address: &UnixAddress) -> Option<String> {
        match address {
            UnixAddress::Abstract(name) => {
                // The kernel's table shows each NUL as `@`.
                let shown = |&byte: &u8| if byte == 0 { b'@' } else { byte };
                let row = Vec::from_iter([0].iter().chain(name).map(shown));
                let is_refused = self.rules.refuses_names
                    && !self.rules.listed_names.contains(name)
                    && self.are_hosts(&bound(|bound| bound == row));
                is_refused.then(|| format!("@{}", String::from_utf8_lossy(name)))
            }
            UnixAddress::Path(path) => {
                let real = ResolvedPath::of(path).end;
                let is_refused = !self.is_listed(&real)
                    && match real.metadata() {
                        Ok(file) if file.file_type().is_socket() => {
                            self.rules.refuses_paths && self.is_hosts_file(&file)
                        }
                        _ => self.is_hidden_by_mount(&real),
                    };
                is_refused.then(|| real.to_string_lossy().into())
            }
        }
    }

    fn is_listed(&self, real: &Path) -> bool {
        let is_provided =
            (Path::new(JAIL_EVENTS).parent()).is_some_and(|own| real.starts_with(own));
        let mut listed = self.rules.listed_paths.iter();
        is_provided || listed.any(|path| ResolvedPath::of(path.as_ref()).end == real)
    }

    fn is_hosts_file(&mut self, file: &Metadata) -> bool {
        // This goes by the file's inode, since a socket may be renamed after it is bound.
        let names = unix_names(file.ino()).unwrap_or_default();
        match bound(|name| names.iter().any(|it| it == name))[..] {
            // Bound in another network namespace, as a socket mounted into a container is.
            [] => (file.ctime(), file.ctime_nsec()) < self.started,
            ref inodes => self.are_hosts(inodes),
        }
    }

    /// Whether the host has a socket where the job sees none.
    fn is_hidden_by_mount(&mut self, real: &Path) -> bool {
        self.are_hosts(&bound(|name| {
            let name = Path::new(OsStr::from_bytes(name));
            name.is_absolute()
                && name.file_name() == real.file_name()
                && ResolvedPath::of(name).end == real
        }))
    }

    /// Whether the sockets of one name, a listener and its connections, are not the job's.
    fn are_hosts(&mut self, inodes: &[u64]) -> bool {
        if inodes.is_empty() || inodes.iter().any(|inode| self.of_job.contains(inode)) {
            return false;
        }
        inodes.iter().any(|inode| self.earlier.contains(inode)) || !self.job_may_hold(inodes)
    }

    /// A process that is not dumpable, such as `ssh-agent`, hides its descriptors and so may hold any.
    fn job_may_hold(&mut self, inodes: &[u64]) -> bool {
        let mut is_unsure = false;
        for process in processes().filter(|process| !is_own_process(process.pid)) {
            match sockets_of(process.pid) {
                Ok(held) => {
                    if let Some(&inode) = inodes.iter().find(|inode| held.contains(inode)) {
                        if self.of_job.len() == MAX_REMEMBERED {
                            self.of_job.clear();
                        }
                        self.of_job.insert(inode);
                        return true;
                    }
                }
                Err(_) => is_unsure |= process.is_alive(),
            }
        }
        is_unsure
    }
}

fn processes() -> impl Iterator<Item = Process> {
    all_processes().into_iter().flatten().flatten()
}

fn sockets_of(pid: i32) -> std::io::Result<Vec<u64>> {
    let inode = |link: &Path| {
        let number = link.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?;
        number.parse::<u64>().ok()
    };
    let mut inodes = Vec::new();
    for entry in fs::read_dir(format!("/proc/{pid}/fd"))? {
        match fs::read_link(entry?.path()) {
            Ok(link) => inodes.extend(inode(&link)),
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => return Err(error),
        }
    }
    Ok(inodes)
}

/// The inodes of this network namespace's sockets whose names are `wanted`. procfs's parser would
/// cut a name at its first space, and fail on one that is not UTF-8.
fn bound(wanted: impl Fn(&[u8]) -> bool) -> Vec<u64> {
    const COLUMNS_BEFORE_INODE: usize = 6;
    fn next_word(text: &[u8]) -> Option<(&[u8], &[u8])> {
        let text = text.trim_ascii_start();
        let end = text.iter().position(|&byte| byte == b' ')?;
        Some((&text[..end], &text[end + 1..]))
    }
    let inode = |line: &[u8]| {
        let rest = (0..COLUMNS_BEFORE_INODE).try_fold(line, |rest, _| Some(next_word(rest)?.1))?;
        let (inode, _) = next_word(rest).filter(|(_, name)| wanted(name))?;
        str::from_utf8(inode).ok()?.parse().ok()
    };
    let table = fs::read("/proc/net/unix").unwrap_or_default();
    table
        .split(|&byte| byte == b'\n')
        .filter_map(inode)
        .collect()
}
