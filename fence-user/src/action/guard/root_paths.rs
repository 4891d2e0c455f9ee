//! The directories that a CI image lets everyone write, and from which root runs programs or takes rules.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::unistd::User;

/// Root's `PATH`, and the rules that say who may have root act for them.
const LEADING_TO_ROOT: [&str; 7] = [
    "/usr/local/bin",
    "/usr/local/sbin",
    "/usr/share/dbus-1",
    "/usr/share/pam",
    "/usr/share/pam-configs",
    "/usr/share/polkit-1",
    "/usr/share/unattended-upgrades",
];
/// These hold toolchains that steps add to, so they stay writable as a whole.
const SHARED_WITH_STEPS: [&str; 2] = ["/opt", "/usr/share"];

/// The directories to make read-only.
pub(super) fn to_close(user: &User) -> BTreeSet<PathBuf> {
    let listed = LEADING_TO_ROOT.into_iter().map(PathBuf::from);
    let is_open = |path: &PathBuf| {
        // Whoever can write a directory can replace what is in it.
        path.is_dir() && path.ancestors().any(|it| is_writable(it, user))
    };
    listed
        .chain(installations_running_as_root())
        .filter(is_open)
        .collect()
}

pub(super) fn left_open(user: &User) -> Vec<&'static str> {
    let open = SHARED_WITH_STEPS.into_iter();
    open.filter(|path| is_writable(Path::new(path), user))
        .collect()
}

/// Such as `/opt/agent`, for a process of root's that runs `/opt/agent/bin/agent`.
fn installations_running_as_root() -> Vec<PathBuf> {
    let processes = procfs::process::all_processes()
        .into_iter()
        .flatten()
        .flatten();
    let of_root = processes
        .filter(|it| it.pid as u32 != std::process::id() && it.uid().is_ok_and(|uid| uid == 0));
    let installation = |program: PathBuf| {
        let is_in_shared = |it: &&Path| {
            SHARED_WITH_STEPS
                .iter()
                .any(|top| it.parent() == Some(top.as_ref()))
        };
        program.ancestors().find(is_in_shared).map(Path::to_owned)
    };
    of_root
        .filter_map(|process| installation(process.exe().ok()?))
        .collect()
}

fn is_writable(path: &Path, user: &User) -> bool {
    path.metadata().is_ok_and(|it| {
        it.mode() & 0o002 != 0
            || it.uid() == user.uid.as_raw()
            || it.gid() == user.gid.as_raw() && it.mode() & 0o020 != 0
    })
}
