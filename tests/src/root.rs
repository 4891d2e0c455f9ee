//! The lab's root filesystem: all in memory, but for the machine's programs, which are read-only.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sys::stat::{Mode, SFlag, makedev, mknod, umask};
use nix::unistd::{chdir, pivot_root};

use crate::Programs;
use crate::cgroup::Cgroup;

/// The binary under test: a root-owned copy, on every lab user's `PATH`.
pub const FENCE: &str = "/usr/local/bin/fence";
/// A `PATH` that also has the coding agents, pnpm, uv and cargo.
pub const TOOLS_PATH: &str = "/usr/local/bin:/usr/bin:/bin:/opt/tools/bin:/opt/rust/bin";
pub(crate) const PROBE: &str = "/usr/local/bin/probe";
pub(crate) const RECEIPTS: &str = "/srv/receipts";

/// The new root is put together here, in the lab's own mount namespace.
const STAGE: &str = "/run";

/// What programs under `/usr` need of the machine's `/etc`, by the start of the name.
const BORROWED: &[&str] = &[
    "alternatives",
    "chromium",
    "fonts",
    "java-",
    "ld.so.cache",
    "maven",
    "protocols",
    "python3",
    "services",
];

const DIRECTORIES: &[&str] = &[
    "/etc/fence",
    "/etc/pam.d",
    "/etc/ssl/certs",
    "/etc/sudoers.d",
    "/opt",
    "/usr/local/bin",
    "/usr/local/sbin",
    "/var/lib",
];

const DEVICES: &[(&str, u64, u64)] = &[
    ("null", 1, 3),
    ("zero", 1, 5),
    ("full", 1, 7),
    ("random", 1, 8),
    ("urandom", 1, 9),
    ("tty", 5, 0),
    ("ptmx", 5, 2),
];

/// Builds the root and moves the calling thread, which must have a mount namespace of its own, into it.
pub(crate) fn enter(programs: &Programs, cgroup: &Cgroup) {
    // First, so that no mount below can show on the machine.
    change(Path::new("/"), MsFlags::MS_REC | MsFlags::MS_PRIVATE);
    umask(Mode::from_bits_truncate(0o022));
    mount_new("tmpfs", "/", "mode=755");
    add_machine_programs();
    add_writable_places();
    add_devices();
    add_kernel_filesystems(cgroup);
    install(&programs.fence, FENCE);
    install(&programs.probe, PROBE);
    add_daemons();
    add_tools();

    chdir(STAGE).expect("enter the new root");
    pivot_root(".", ".").expect("switch to the new root");
    umount2(".", MntFlags::MNT_DETACH).expect("let go of the machine's root");
    chdir("/").expect("enter the new root");
    // As under systemd, so that a mount which leaks from a jail shows.
    change(Path::new("/"), MsFlags::MS_REC | MsFlags::MS_SHARED);
}

fn add_machine_programs() {
    for top in ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64"].map(Path::new) {
        match fs::read_link(top) {
            Ok(target) => symlink(target, staged(top)).expect("link into /usr"),
            Err(_) if top.exists() => borrow(top),
            Err(_) => {}
        }
    }
    mount_new("tmpfs", "/usr/local", "mode=755");
    fs::create_dir(staged("/etc")).expect("create /etc");
    for entry in fs::read_dir("/etc").expect("list /etc").flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        if BORROWED.iter().any(|start| name.starts_with(start)) {
            borrow(&entry.path());
        }
    }
}

/// Puts the programs that `cargo xtask test` unpacked, and did not install, in `/usr/local/sbin`.
fn add_daemons() {
    let Some(directory) = std::env::var_os("FENCE_LAB_DAEMONS") else {
        return;
    };
    let packages = fs::read_dir(directory).expect("list the unpacked packages");
    let programs = packages
        .flatten()
        .flat_map(|package| fs::read_dir(package.path().join("usr/sbin")));
    for program in programs.flatten().flatten() {
        let inside = Path::new("/usr/local/sbin").join(program.file_name());
        bind_read_only(&program.path(), &staged(inside));
    }
}

/// Shows the agents and package managers that `cargo xtask test` fetched. See [`TOOLS_PATH`].
fn add_tools() {
    for (variable, at) in [
        ("FENCE_LAB_TOOLS", "/opt/tools"),
        ("FENCE_LAB_RUST", "/opt/rust"),
    ] {
        if let Some(directory) = std::env::var_os(variable) {
            bind_read_only(directory.as_ref(), &staged(at));
        }
    }
}

fn add_writable_places() {
    mount_new("tmpfs", "/run", "mode=755");
    for shared in ["/tmp", "/var/tmp", RECEIPTS] {
        mount_new("tmpfs", shared, "mode=1777");
    }
    for directory in DIRECTORIES {
        fs::create_dir_all(staged(directory)).expect("create a directory");
    }
    symlink("/run", staged("/var/run")).expect("link /var/run");
}

fn add_devices() {
    mount_new("tmpfs", "/dev", "mode=755");
    mount_new("tmpfs", "/dev/shm", "mode=1777");
    mount_new("devpts", "/dev/pts", "newinstance,mode=620");
    let dev = staged("/dev");
    for &(name, major, minor) in DEVICES {
        let node = dev.join(name);
        mknod(&node, SFlag::S_IFCHR, Mode::empty(), makedev(major, minor)).expect("make a device");
        fs::set_permissions(node, Permissions::from_mode(0o666)).expect("open it to all");
    }
    for (name, target) in [
        ("fd", ""),
        ("stdin", "/0"),
        ("stdout", "/1"),
        ("stderr", "/2"),
    ] {
        symlink(format!("/proc/self/fd{target}"), dev.join(name)).expect("link a stream");
    }
}

fn add_kernel_filesystems(cgroup: &Cgroup) {
    mount_new("proc", "/proc", "");
    mount_new("sysfs", "/sys", "");
    mount_new("bpf", "/sys/fs/bpf", "mode=700");
    if cgroup.mount_point != Path::new("/sys/fs/cgroup") {
        mount_new("tmpfs", "/sys/fs/cgroup", "mode=755");
    }
    bind(&cgroup.outside, &staged(cgroup.mount_point));
}

/// Copies in a child process. A descriptor open for writing here could be caught by another test's
/// fork, and the copy would then fail to start with ETXTBSY.
fn install(from: &Path, to: &str) {
    let status = Command::new("cp").arg(from).arg(staged(to)).status();
    assert!(
        status.expect("run cp").success(),
        "cannot copy {}; `cargo xtask test` builds it",
        from.display()
    );
    fs::set_permissions(staged(to), Permissions::from_mode(0o755)).expect("open it to all");
}

fn staged(path: impl AsRef<Path>) -> PathBuf {
    Path::new(STAGE).join(path.as_ref().strip_prefix("/").expect("an absolute path"))
}

fn mount_new(kind: &str, at: &str, options: &str) {
    let target = staged(at);
    fs::create_dir_all(&target).expect("create a mount point");
    mount(
        Some(kind),
        &target,
        Some(kind),
        MsFlags::empty(),
        Some(options),
    )
    .unwrap_or_else(|error| panic!("cannot mount {kind} at the lab's {at}: {error}"));
}

/// Shows one of the machine's paths at the same place, read-only.
fn borrow(path: &Path) {
    bind_read_only(path, &staged(path));
}

fn bind_read_only(source: &Path, target: &Path) {
    bind(source, target);
    change(
        target,
        MsFlags::MS_BIND | MsFlags::MS_REMOUNT | MsFlags::MS_RDONLY,
    );
}

fn bind(source: &Path, target: &Path) {
    if source.is_dir() {
        fs::create_dir_all(target)
    } else {
        fs::write(target, "")
    }
    .expect("create a mount point");
    mount(
        Some(source),
        target,
        None::<&str>,
        MsFlags::MS_BIND,
        None::<&str>,
    )
    .unwrap_or_else(|error| panic!("cannot bind {}: {error}", source.display()));
}

fn change(target: &Path, flags: MsFlags) {
    mount(None::<&str>, target, None::<&str>, flags, None::<&str>)
        .unwrap_or_else(|error| panic!("cannot set {flags:?} on {}: {error}", target.display()));
}
