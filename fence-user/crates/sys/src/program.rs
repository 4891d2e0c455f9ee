//! The one way in which fence starts a program outside the jail.
//!
//! A job in `host` mode can write wherever its user can, and any job can write in a project's
//! `.venv/bin`. So a program is looked for only where root alone can write, and it gets no variable
//! that could make it load code from elsewhere.

use std::env;
use std::ffi::OsStr;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::fs::{Access, access};

/// Searched after `PATH`, in case no directory there is safe.
const SYSTEM_PATH: [&str; 9] = [
    "/run/wrappers/bin",
    "/usr/local/sbin",
    "/usr/local/bin",
    "/usr/sbin",
    "/usr/bin",
    "/sbin",
    "/bin",
    "/snap/bin",
    "/run/current-system/sw/bin",
];

/// Where the programs of [`SYSTEM_PATH`] may really be. Root owns its projects too, which can be in
/// `/usr/src` or `/opt`, so for root nothing else counts as safe.
const SYSTEM_TREES: [&str; 7] = [
    "/nix/store",
    "/run/wrappers",
    "/snap",
    "/usr/lib",
    "/usr/libexec",
    "/usr/local/lib",
    "/usr/share",
];

/// The variables that every program gets: who the user is, their session, and the way out of the network.
const KEPT: [&str; 26] = [
    "ALL_PROXY",
    "DBUS_SESSION_BUS_ADDRESS",
    "DISPLAY",
    "GPG_TTY",
    "HOME",
    "HTTPS_PROXY",
    "HTTP_PROXY",
    "KRB5CCNAME",
    "LANG",
    "LANGUAGE",
    "LC_*",
    "LOGNAME",
    "NO_PROXY",
    "SSH_AUTH_SOCK",
    "SSL_CERT_DIR",
    "SSL_CERT_FILE",
    "TERM",
    "TZ",
    "USER",
    "WAYLAND_DISPLAY",
    "XAUTHORITY",
    "XDG_RUNTIME_DIR",
    "all_proxy",
    "http_proxy",
    "https_proxy",
    "no_proxy",
];

/// A command for the system's program `name`.
pub fn command(name: &str) -> io::Result<Command> {
    find(name).map(|program| command_at(&program))
}

/// A command with no variables. It starts in `/`, since interpreters load code from the current directory.
pub fn bare_command(program: &Path) -> Command {
    let mut command = Command::new(program);
    command.env_clear().current_dir("/");
    command
}

/// A command for a program that the user named by its path, or that is fence's own.
pub fn command_at(program: &Path) -> Command {
    let mut command = bare_command(program);
    command.envs(env::vars_os().filter(|(name, _)| is_among(name, &KEPT)));
    // An empty `PATH` would mean the current directory, which is `/`.
    command.env("PATH", env::join_paths(search_path()).unwrap_or_default());
    command
}

/// Whether the variable `name` is one of `names`, in which a final `*` matches the rest.
pub fn is_among(name: &OsStr, names: &[&str]) -> bool {
    names.iter().any(|known| match known.strip_suffix('*') {
        Some(start) => name.as_encoded_bytes().starts_with(start.as_bytes()),
        None => name == *known,
    })
}

/// The system's program `name`. A file that a job could have changed is passed over.
pub fn find(name: &str) -> io::Result<PathBuf> {
    let is_usable = |file: &PathBuf| {
        file.is_file() && access(file, Access::EXEC_OK).is_ok() && is_beyond_jobs(file)
    };
    let mut files = search_path()
        .into_iter()
        .map(|directory| directory.join(name));
    files.find(is_usable).ok_or_else(|| {
        let text = format!(
            "there is no `{name}` in a directory that only root can write, such as /usr/bin"
        );
        io::Error::new(io::ErrorKind::NotFound, text)
    })
}

/// Whether no job can change or create `path`, or what it leads to.
pub fn is_beyond_jobs(path: &Path) -> bool {
    let is_root = rustix::process::geteuid().is_root();
    let is_roots_alone = |part: &Path| match part.metadata() {
        Ok(file) => {
            let is_shared = file.mode() & libc::S_IWOTH != 0;
            file.uid() == 0 && !is_shared && (is_root || access(part, Access::WRITE_OK).is_err())
        }
        // Only its directory decides who can create it.
        Err(_) => part.symlink_metadata().is_err(),
    };
    let is_safe = |path: &Path| {
        let mut system = SYSTEM_PATH.iter().chain(&SYSTEM_TREES);
        path.is_absolute()
            && path.ancestors().all(is_roots_alone)
            && (!is_root || system.any(|top| path.starts_with(top)))
    };
    is_safe(path) && path.canonicalize().ok().is_none_or(|real| is_safe(&real))
}

fn search_path() -> Vec<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let mut directories = Vec::new();
    for directory in env::split_paths(&path).chain(SYSTEM_PATH.map(PathBuf::from)) {
        if !directories.contains(&directory) && directory.is_dir() && is_beyond_jobs(&directory) {
            directories.push(directory);
        }
    }
    directories
}
