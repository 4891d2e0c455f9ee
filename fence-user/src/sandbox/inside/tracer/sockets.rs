//! Works out whether a Unix socket will be refused: it is the host's, and is not listed.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, Metadata};
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use fence_sys::netlink::sockets::unix_names;
use fence_wire::jail::trace::SocketRules;
use fence_wire::jail_paths::JAIL_EVENTS;
use rustix::time::{ClockId, clock_gettime};

use crate::os::resolved_path::ResolvedPath;
use crate::sandbox::inside::calling_thread::UnixAddress;
use crate::sandbox::inside::processes;

const MAX_REMEMBERED: usize = 4096;

pub struct Sockets {
    rules: SocketRules,
    /// The inodes of the sockets that were bound before the command started.
    earlier: HashSet<u64>,
    /// When the command started, in seconds and nanoseconds.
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
            earlier: bound_sockets(|_| true).into_iter().collect(),
            started: (now.tv_sec, now.tv_nsec),
            of_job: HashSet::new(),
        }
    }

    /// The socket as a rule would name it, if it will be refused.
    pub fn refused(&mut self, address: &UnixAddress) -> Option<String> {
        match address {
            UnixAddress::Abstract(name) => self
                .is_name_refused(name)
                .then(|| format!("@{}", String::from_utf8_lossy(name))),
            UnixAddress::Path(path) => {
                let real = ResolvedPath::of(path).end;
                self.is_path_refused(&real)
                    .then(|| real.to_string_lossy().into())
            }
        }
    }

    fn is_name_refused(&mut self, name: &[u8]) -> bool {
        let is_listed = self.rules.listed_names.iter().any(|listed| listed == name);
        if !self.rules.refuses_names || is_listed {
            return false;
        }
        // The kernel's table shows each NUL as `@`, the leading one too.
        let mut in_table = vec![b'@'];
        in_table.extend(name.iter().map(|&byte| if byte == 0 { b'@' } else { byte }));
        self.belong_to_host(&bound_sockets(|name| name == in_table))
    }

    fn is_path_refused(&mut self, real: &Path) -> bool {
        if self.is_listed(real) {
            return false;
        }
        match real.metadata() {
            Ok(file) if file.file_type().is_socket() => {
                self.rules.refuses_paths && self.file_belongs_to_host(&file)
            }
            _ => self.is_hidden_by_mount(real),
        }
    }

    fn is_listed(&self, real: &Path) -> bool {
        let own_directory = Path::new(JAIL_EVENTS).parent();
        let is_provided = own_directory.is_some_and(|own| real.starts_with(own));
        let mut listed = self.rules.listed_paths.iter();
        is_provided || listed.any(|path| ResolvedPath::of(path.as_ref()).end == real)
    }

    fn file_belongs_to_host(&mut self, file: &Metadata) -> bool {
        // This goes by the file's inode, since a socket may be renamed after it is bound.
        let names = unix_names(file.ino()).unwrap_or_default();
        match bound_sockets(|name| names.iter().any(|it| it == name))[..] {
            // Bound in another network namespace, as a socket mounted into a container is.
            [] => (file.ctime(), file.ctime_nsec()) < self.started,
            ref inodes => self.belong_to_host(inodes),
        }
    }

    /// Whether the host has a socket where the job sees none.
    fn is_hidden_by_mount(&mut self, real: &Path) -> bool {
        self.belong_to_host(&bound_sockets(|name| {
            let name = Path::new(OsStr::from_bytes(name));
            name.is_absolute()
                && name.file_name() == real.file_name()
                && ResolvedPath::of(name).end == real
        }))
    }

    /// Whether the sockets of one name, a listener and its connections, are not the job's.
    fn belong_to_host(&mut self, inodes: &[u64]) -> bool {
        if inodes.is_empty() || inodes.iter().any(|inode| self.of_job.contains(inode)) {
            return false;
        }
        inodes.iter().any(|inode| self.earlier.contains(inode)) || !self.job_may_hold(inodes)
    }

    /// A process that is not dumpable, such as `ssh-agent`, hides its descriptors and so may hold any.
    fn job_may_hold(&mut self, inodes: &[u64]) -> bool {
        let mut is_unsure = false;
        for process in processes::of_job() {
            let Ok(held) = sockets_of(process.pid) else {
                is_unsure |= process.is_alive();
                continue;
            };
            if let Some(&inode) = inodes.iter().find(|inode| held.contains(inode)) {
                if self.of_job.len() == MAX_REMEMBERED {
                    self.of_job.clear();
                }
                self.of_job.insert(inode);
                return true;
            }
        }
        is_unsure
    }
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
fn bound_sockets(wanted: impl Fn(&[u8]) -> bool) -> Vec<u64> {
    let table = fs::read("/proc/net/unix").unwrap_or_default();
    let mut inodes = Vec::new();
    for line in table.split(|&byte| byte == b'\n') {
        if let Some((inode, name)) = inode_and_name(line)
            && wanted(name)
        {
            inodes.push(inode);
        }
    }
    inodes
}

/// `None` for the table's heading, and for a socket with no name.
fn inode_and_name(line: &[u8]) -> Option<(u64, &[u8])> {
    const COLUMNS_BEFORE_INODE: usize = 6;
    let mut rest = line;
    for _ in 0..COLUMNS_BEFORE_INODE {
        (_, rest) = split_first_word(rest)?;
    }
    let (inode, name) = split_first_word(rest)?;
    Some((str::from_utf8(inode).ok()?.parse().ok()?, name))
}

fn split_first_word(text: &[u8]) -> Option<(&[u8], &[u8])> {
    let text = text.trim_ascii_start();
    let end = text.iter().position(|&byte| byte == b' ')?;
    Some((&text[..end], &text[end + 1..]))
}
