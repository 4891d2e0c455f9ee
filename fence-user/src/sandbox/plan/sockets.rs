//! Finds the host's Unix sockets, and hides them with mounts where Landlock cannot block them.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use fence_core::policy::{Context, SocketRule};
use fence_core::printable::shown;
use fence_core::warning::Warning;

use super::inputs::Inputs;
use super::requests::{By, MountRequest, MountRequests};
use crate::os::name_service;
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

/// Keeps the job from the host's sockets, except for those that the policy lists. Returns the real
/// paths of those. `writable` are the paths that the file rules open.
pub fn guard(
    requests: &mut MountRequests,
    inputs: &Inputs,
    writable: &[&Path],
    warnings: &mut Vec<Warning>,
) -> Vec<PathBuf> {
    let policy = &inputs.loaded.policy;
    if policy.all_sockets() {
        return Vec::new();
    }
    separate_servers(requests, inputs.context);
    if inputs.landlock_guards_sockets {
        keep_in_place(requests);
    } else {
        hide_run(requests, &inputs.loaded.project, writable);
        hide_existing(requests);
    }
    let mut listed = Vec::new();
    for rule in policy.sockets() {
        let SocketRule::Path(path) = rule else {
            continue;
        };
        match fs::canonicalize(path) {
            Ok(real) => {
                requests.add(&real, MountRequest::Visible(By::Jail));
                listed.push(real);
            }
            Err(error) => warnings.push(Warning::Notice(format!(
                "cannot open the socket {} to the command: {error}; start its service first",
                shown(path)
            ))),
        }
    }
    listed
}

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
fn separate_servers(requests: &mut MountRequests, context: &Context) {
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
fn keep_in_place(requests: &mut MountRequests) {
    for socket in existing() {
        if socket.parent().is_some_and(can_change) {
            requests.add(socket, MountRequest::AlwaysReadOnly);
        }
    }
}

/// Hides `/run`, but for its plain files and what the job works in. A daemon that restarts creates a
/// new socket there, which a mount on the old one would not hide.
fn hide_run(requests: &mut MountRequests, project: &Path, writable: &[&Path]) {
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
    let own_runtime = PathBuf::from(format!("/run/user/{}", nix::unistd::getuid()));
    if own_runtime.is_dir() {
        requests.add(own_runtime, MountRequest::Scratch);
    }
    for file in name_service::FOLLOWED {
        let ResolvedPath { links, end, .. } = ResolvedPath::of(Path::new(file));
        let mut steps = links.into_iter().chain([end]);
        if let Some(path) = steps.find(|path| path.starts_with("/run") && !path.is_dir()) {
            requests.add(path, MountRequest::CopyOf(file));
        }
    }
    let machine_id = ResolvedPath::of(Path::new(MACHINE_ID));
    if machine_id.exists {
        show_if_in_run(requests, &machine_id.end);
    }
    show_if_in_run(requests, project);
    for path in writable {
        // Deeper than `/run/user/UID` itself, which holds the sockets of the user's session.
        let is_in_runtime_directory = path.starts_with("/run/user") && path.iter().count() > 4;
        let mount_points = &requests.mount_points;
        if is_in_runtime_directory && (path.is_dir() || mount_points.will_be_file(path)) {
            requests.add(path, MountRequest::Visible(By::Jail));
        }
    }
}

fn show_if_in_run(requests: &mut MountRequests, path: &Path) {
    if path.starts_with("/run") && path != Path::new("/run") {
        requests.add(path, MountRequest::Visible(By::Jail));
    }
}

/// Hides the sockets that are bound now, and the directories in which display servers put theirs.
fn hide_existing(requests: &mut MountRequests) {
    let displays = DISPLAY_DIRECTORIES.iter().flat_map(fs::canonicalize);
    for path in existing().chain(displays) {
        requests.add(path, MountRequest::Hidden(By::Jail));
    }
}

/// The real paths of the sockets that are bound now.
pub fn existing() -> impl Iterator<Item = PathBuf> {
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
