//! Finds the host's Unix sockets, and hides them with mounts where Landlock cannot block them.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use fence_core::policy::{Context, SocketRule};

use super::requests::{By, MountRequest, MountRequests};
use crate::net::dns::HostFiles;
use crate::os::resolved_path::{ResolvedPath, can_change};

/// The directories in `/run` that stay visible, since they hold regular files that programs read.
/// In any other, a daemon might create a socket later.
const PLAIN_DIRECTORIES: [&str; 9] = [
    "cloud-init",
    "credentials",
    "host",
    "lock",
    "media",
    "mount",
    "secrets",
    "shm",
    "wrappers",
];
const DISPLAY_DIRECTORIES: [&str; 2] = ["/tmp/.X11-unix", "/tmp/.ICE-unix"];
/// Often a symlink into `/run`, as `resolv.conf` and `hosts` may be.
const MACHINE_ID: &str = "/etc/machine-id";

/// The names that the sockets in `rules` were bound to. A socket may have been bound through a
/// different path than the one listed.
pub fn bound_names(rules: &[SocketRule]) -> Vec<Vec<u8>> {
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    let bound = if rules.is_empty() {
        BTreeSet::new()
    } else {
        bound_paths()
    };
    let mut names = Vec::new();
    for rule in rules {
        match rule {
            SocketRule::Abstract(name) => names.push([&[0], &name[..]].concat()),
            SocketRule::Path(path) => {
                let wanted = identity(path);
                let aliases = bound
                    .iter()
                    .filter(|other| wanted.is_some() && identity(other) == wanted);
                names.extend(
                    aliases
                        .chain([path])
                        .map(|name| name.as_os_str().as_bytes().to_vec()),
                );
            }
        }
    }
    names
}

/// Gives the job directories of its own for tmux and GnuPG, which then start servers of their own.
pub fn separate_servers(requests: &mut MountRequests, context: &Context) {
    let base = context
        .env
        .get(OsStr::new("TMUX_TMPDIR"))
        .map_or(Path::new("/tmp"), Path::new);
    let uid = nix::unistd::getuid();
    let directories = [
        base.join(format!("tmux-{uid}")),
        format!("/run/user/{uid}/gnupg").into(),
    ];
    for directory in directories.iter().flat_map(fs::canonicalize) {
        requests.add(directory, MountRequest::Scratch);
    }
}

/// Keeps the job from removing or replacing existing sockets. A client whose connection is denied
/// may assume that the socket is stale and replace it, cutting off the user's own daemon.
pub fn keep(requests: &mut MountRequests) {
    existing()
        .filter(|socket| socket.parent().is_some_and(can_change))
        .for_each(|socket| requests.add(socket, MountRequest::AlwaysReadOnly));
}

/// Hides the existing sockets, and the directories in which daemons create new ones.
pub fn cover(requests: &mut MountRequests, kept: &Path) {
    let own_runtime = PathBuf::from(format!("/run/user/{}", nix::unistd::getuid()));

    // Hide all of `/run`: a daemon that restarts creates a new socket, which a mount on the old one
    // would not hide.
    requests.add("/run", MountRequest::Hidden(By::Jail));
    for entry in fs::read_dir("/run").into_iter().flatten().flatten() {
        let path = entry.path();
        let is_plain = entry
            .file_type()
            .is_ok_and(|kind| kind.is_file() || kind.is_symlink());
        if is_plain
            || PLAIN_DIRECTORIES
                .iter()
                .any(|name| entry.file_name() == *name)
        {
            requests.add(path, MountRequest::Visible(By::Jail));
        }
    }
    if own_runtime.is_dir() {
        requests.add(own_runtime, MountRequest::Scratch);
    }
    for file in HostFiles::FOLLOWED {
        let ResolvedPath { links, end, .. } = ResolvedPath::of(Path::new(file));
        let mut steps = links.into_iter().chain([end]);
        if let Some(path) = steps.find(|path| path.starts_with("/run") && !path.is_dir()) {
            requests.add(path, MountRequest::CopyOf(file));
        }
    }
    let linked = fs::canonicalize(MACHINE_ID)
        .into_iter()
        .chain([kept.to_owned()]);
    for path in linked.filter(|path| path.starts_with("/run") && path != Path::new("/run")) {
        requests.add(path, MountRequest::Visible(By::Jail));
    }
    let displays = DISPLAY_DIRECTORIES.iter().flat_map(fs::canonicalize);
    existing()
        .chain(displays)
        .for_each(|path| requests.add(path, MountRequest::Hidden(By::Jail)));
}

/// The real paths of the sockets that are bound now.
fn existing() -> impl Iterator<Item = PathBuf> {
    let is_socket = |path: &PathBuf| {
        path.metadata()
            .is_ok_and(|file| file.file_type().is_socket())
    };
    let real = bound_paths().into_iter().flat_map(fs::canonicalize);
    real.filter(is_socket)
}

/// The absolute paths that sockets of this network namespace are bound to.
fn bound_paths() -> BTreeSet<PathBuf> {
    let table = fs::read("/proc/net/unix").unwrap_or_default();
    // The path is the last column and may hold spaces. No other column has a slash.
    let path = |line: &[u8]| {
        let at = line.iter().position(|&byte| byte == b'/' || byte == b'@')?;
        line[..at]
            .ends_with(b" ")
            .then(|| PathBuf::from(OsStr::from_bytes(&line[at..])))
    };
    table
        .split(|&byte| byte == b'\n')
        .filter_map(path)
        .filter(|path| path.is_absolute())
        .collect()
}
