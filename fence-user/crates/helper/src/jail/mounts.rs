//! Carries out a mount plan, in the jail's own mount namespace.
//!
//! The plan comes from the untrusted caller. No step can make a read-only mount of the host
//! writable or reveal what one hides, so no plan gives the user more access than they had.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use fence_sys::mount::{Extent, make_read_only, set_flags};
use fence_wire::channel::Fd;
use fence_wire::jail::build::Built;
use fence_wire::jail_paths::JAIL_EVENTS;
use fence_wire::mount_plan::{Action, Plan, Setup, TerminalAlias};
use rustix::fs::{CWD, FileType, Mode, OFlags, fstat, openat};
use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags, MountPropagationFlags, MoveMountFlags,
    OpenTreeFlags, fsconfig_create, fsconfig_set_string, fsmount, fsopen, mount_change, move_mount,
    open_tree,
};

use super::own_directory;

/// Mounts that the job must not see are attached here. The job's own `/proc` then covers them.
const HIDDEN_MOUNT_POINT: &str = "/proc";
/// How often to try mounting a file that its user keeps replacing, as an editor does when it saves.
const MAX_TRIES: usize = 20;

/// Builds the job's view of the files and enters its directory.
pub fn apply(setup: &Setup, detached: &[Fd]) -> Result<Built> {
    let plan = &setup.plan;
    // In a read-only jail, stop propagation: a mount that the host makes later would be writable.
    let propagation = if plan.closed {
        MountPropagationFlags::PRIVATE
    } else {
        MountPropagationFlags::DOWNSTREAM
    };
    mount_change("/", propagation | MountPropagationFlags::REC)
        .context("cannot detach the jail's mounts")?;

    // Executing a program with file capabilities, as ping often has, fails if it cannot get them.
    // On a `nosuid` mount they are ignored, and the program runs.
    let root = open_tree(CWD, "/", OpenTreeFlags::OPEN_TREE_CLOEXEC)?;
    set_flags(&root, libc::MOUNT_ATTR_NOSUID, Extent::WholeTree)?;

    if let Some(alias) = &setup.terminal {
        alias_terminal(alias).context("cannot set up the job's terminal")?;
    }

    // Clone the sources before any step changes them.
    let mut sources = Vec::new();
    for (path, action) in plan.steps.iter().chain(&plan.provided) {
        sources.push(source(path.as_ref(), action, detached)?);
    }
    let mut sources = sources.into_iter();
    if plan.closed {
        make_read_only(&root, Extent::WholeTree)?;
    }
    let mut mounter = Mounter {
        files: tmpfs("0755")?,
        files_created: 0,
        covers: Vec::new(),
        copies: Vec::new(),
    };
    attach(&mounter.files, HIDDEN_MOUNT_POINT)?;
    for (number, directory) in plan.unrenamable.iter().enumerate() {
        prevent_rename(directory.as_ref(), number)
            .or_else(ignore_not_found)
            .with_context(|| format!("cannot keep {} in place", directory.display()))?;
    }
    attach(
        &filesystem("proc", &[], MountAttrFlags::MOUNT_ATTR_NOEXEC)?,
        "/proc",
    )
    .context("cannot mount /proc")?;

    mounter.perform_all(&plan.steps, &mut sources)?;
    let record = mounter
        .record()
        .context("cannot set up the job's copy of its record")?;
    mounter.perform_all(&plan.provided, &mut sources)?;
    let notify = own_directory::add_sockets(setup.socket_slots, setup.notify)
        .context("cannot set up the sockets in /run/fence")?;
    for cover in &mounter.covers {
        if cover.access == Access::ReadOnly {
            make_read_only(&cover.mount, Extent::OneMount)?;
        }
    }
    if setup.job_mounts {
        stack_root().context("cannot keep the jail's mounts in the job's own namespaces")?;
    }
    enter(plan, setup.directory.as_ref())?;
    let copies = mounter.copies.into_iter();
    Ok(Built {
        events: Fd(record.into()),
        copies: copies.map(|copy| Fd(copy.into())).collect(),
        notify: notify.map(|socket| Fd(socket.into())),
    })
}

/// Keeps `directory` from being renamed, which the kernel refuses for one that is a mount point anywhere
/// in the namespace. The mount goes on a hidden clone, because a mount on the visible path would make
/// renames into and out of the directory fail with EXDEV.
///
/// Each clone has a place of its own. If the directory is removed from outside, the kernel detaches
/// every mount that is stacked on it.
fn prevent_rename(directory: &Path, number: usize) -> Result<()> {
    let place = Path::new(HIDDEN_MOUNT_POINT).join(format!("unrenamable-{number}"));
    fs::create_dir(&place)?;
    attach(&copy(CWD, directory, OpenTreeFlags::empty())?, &place)?;
    attach(&copy(CWD, &place, OpenTreeFlags::empty())?, &place)
}

/// Mounts a copy of the finished tree on `/`, and makes that the root.
///
/// A sandbox of the job's replaces its root and unmounts the old one. Protected paths would then be no
/// mount points in its namespace, and could be renamed. But the tree beneath the root is copied into
/// each new namespace, no path leads to it, and the kernel will not uncover it.
fn stack_root() -> Result<()> {
    let root = copy_tree("/".as_ref())?;
    attach(&root, "/")?;
    rustix::process::fchdir(&root)?;
    Ok(rustix::process::chroot(".")?)
}

/// The mount that `action` attaches, if it attaches one that exists already.
fn source(path: &Path, action: &Action, detached: &[Fd]) -> Result<Option<OwnedFd>> {
    match action {
        Action::Restore { .. } => copy_tree(path).map(Some).or_else(ignore_not_found),
        Action::Bind { source, .. } => copy_tree(source.as_ref())
            .map(Some)
            .with_context(|| format!("cannot open {}", source.display())),
        // The kernel refuses a mount that is attached in the caller's namespace.
        Action::Attach(number) => {
            let Fd(mount) = detached.get(*number).context("a mount is missing")?;
            Ok(Some(mount.try_clone()?))
        }
        _ => Ok(None),
    }
}

fn alias_terminal(TerminalAlias { pty, path }: &TerminalAlias) -> Result<()> {
    let pty = copy(CWD, pty.as_ref(), OpenTreeFlags::empty())?;
    // Accept only a device. A non-recursive clone of a directory would reveal what its submounts
    // hide.
    let kind = FileType::from_raw_mode(fstat(&pty)?.st_mode);
    ensure!(kind.is_char_device(), "it is no terminal");
    attach(&pty, path)
}

/// State shared by the steps of a plan.
struct Mounter {
    /// A tmpfs for the files that are mounted over others.
    files: OwnedFd,
    files_created: u32,
    covers: Vec<Cover>,
    /// The files of [`Action::CopyOf`].
    copies: Vec<File>,
}

/// A tmpfs that has been mounted over a directory.
struct Cover {
    mount: OwnedFd,
    path: PathBuf,
    /// The directory that it hides.
    beneath: OwnedFd,
    /// What the job gets. It stays writable until all the mount points in it have been made.
    access: Access,
}

#[derive(Clone, Copy, PartialEq)]
enum Access {
    ReadOnly,
    Writable,
}

#[derive(Clone, Copy)]
enum MountPoint {
    Directory,
    File,
}

impl Mounter {
    fn perform_all(
        &mut self,
        steps: &[(OsString, Action)],
        sources: impl Iterator<Item = Option<OwnedFd>>,
    ) -> Result<()> {
        for ((path, action), source) in steps.iter().zip(sources) {
            self.perform(path.as_ref(), action, source)
                .with_context(|| format!("cannot set up {}", path.display()))?;
        }
        Ok(())
    }

    fn perform(&mut self, path: &Path, action: &Action, original: Option<OwnedFd>) -> Result<()> {
        match action {
            Action::ReadOnly => copy_tree(path)
                .and_then(|tree| attach(&read_only(tree)?, path))
                .or_else(ignore_not_found),
            Action::Attach(_) => attach(&original.context("a mount is missing")?, path),
            Action::Restore { read_only } => self.restore(path, original, *read_only),
            Action::Bind { read_only, .. } => {
                self.mount_tree(path, original.context("a mount is missing")?, *read_only)
            }
            Action::Private => {
                self.make_mount_point(path, MountPoint::Directory)?;
                self.cover(path, "0700", Access::Writable)
            }
            Action::Text(text) => {
                self.make_mount_point(path, MountPoint::File)?;
                // Some tools refuse a file of passwords that others could read.
                Ok(self
                    .mount_empty_file(path, 0o400)?
                    .write_all(text.as_bytes())?)
            }
            Action::CopyOf(_) => {
                self.make_mount_point(path, MountPoint::File)?;
                let copy = self.mount_empty_file(path, 0o444)?;
                self.copies.push(copy);
                Ok(())
            }
            Action::Hide => self.hide(path).or_else(ignore_not_found),
        }
    }

    /// Mounts an empty directory or file over `path`.
    fn hide(&mut self, path: &Path) -> Result<()> {
        let file = path.symlink_metadata()?;
        if file.is_dir() {
            // ssh and GnuPG check the mode of their directories.
            let mode = format!("{:o}", file.mode() & 0o755 | 0o700);
            return self.cover(path, &mode, Access::ReadOnly);
        }
        let mode = if file.is_file() { 0o444 } else { 0 };
        self.mount_empty_file(path, mode)?;
        Ok(())
    }

    /// Mounts `original` at `path`. The kernel refuses that if the file has been removed or replaced
    /// since it was cloned, and then the file that is there now is cloned instead.
    fn restore(&self, path: &Path, mut original: Option<OwnedFd>, read_only: bool) -> Result<()> {
        for _ in 0..MAX_TRIES {
            let Some(tree) = original else {
                return Ok(());
            };
            let mounted = self.mount_tree(path, tree, read_only).map(|()| true);
            if mounted.or_else(ignore_not_found)? {
                return Ok(());
            }
            let again = self.copy_original(path);
            original = again.map(Some).or_else(ignore_not_found)?;
        }
        bail!("it keeps being replaced")
    }

    /// Clones what the host has at `path`, even if a cover hides it by now.
    fn copy_original(&self, path: &Path) -> Result<OwnedFd> {
        for cover in self.covers.iter().rev() {
            if let Ok(inside) = path.strip_prefix(&cover.path) {
                return copy_tree_at(&cover.beneath, inside);
            }
        }
        copy_tree(path)
    }

    fn mount_tree(&self, path: &Path, tree: OwnedFd, is_read_only: bool) -> Result<()> {
        let kind = match FileType::from_raw_mode(fstat(&tree)?.st_mode) {
            FileType::Directory => MountPoint::Directory,
            _ => MountPoint::File,
        };
        self.make_mount_point(path, kind)?;
        if is_read_only {
            make_read_only(&tree, Extent::WholeTree)?;
        }
        attach(&tree, path)
    }

    fn cover(&mut self, path: &Path, mode: &str, access: Access) -> Result<()> {
        let beneath = openat(CWD, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
        let beneath = beneath.map_err(std::io::Error::from)?;
        let mount = tmpfs(mode)?;
        attach(&mount, path)?;
        self.covers.push(Cover {
            mount,
            path: path.into(),
            beneath,
            access,
        });
        Ok(())
    }

    /// Mounts a new, empty file over `path`, read-only, and returns a writable handle to it.
    fn mount_empty_file(&mut self, path: &Path, mode: u32) -> Result<File> {
        self.files_created += 1;
        let name = self.files_created.to_string();
        let flags = OFlags::CREATE | OFlags::WRONLY | OFlags::CLOEXEC;
        let file = openat(&self.files, &name, flags, Mode::from_raw_mode(mode))?;
        attach(
            &read_only(copy(&self.files, Path::new(&name), OpenTreeFlags::empty())?)?,
            path,
        )?;
        Ok(file.into())
    }

    fn record(&mut self) -> Result<File> {
        let path = Path::new(JAIL_EVENTS);
        let directory = path.parent().context("the record has no directory")?;
        self.make_mount_point(directory, MountPoint::Directory)?;
        self.cover(directory, "0755", Access::ReadOnly)?;
        self.make_mount_point(path, MountPoint::File)?;
        self.mount_empty_file(path, 0o444)
    }

    /// Creates `path` if it is missing, but only inside one of the jail's tmpfs mounts, so that
    /// nothing is left on the host.
    fn make_mount_point(&self, path: &Path, kind: MountPoint) -> Result<()> {
        let mut existing = path
            .ancestors()
            .flat_map(|above| above.symlink_metadata().map(|file| (above, file)));
        let (nearest, file) = existing.next().context("there is no root directory")?;
        if nearest == path {
            return Ok(());
        }
        let is_cover =
            |cover: &Cover| fstat(&cover.mount).is_ok_and(|cover| cover.st_dev == file.dev());
        if !self.covers.iter().any(is_cover) {
            bail!(std::io::Error::new(
                ErrorKind::NotFound,
                "it no longer exists"
            ));
        }
        match kind {
            MountPoint::Directory => fs::create_dir_all(path)?,
            MountPoint::File => {
                fs::create_dir_all(path.parent().unwrap_or(path))?;
                File::create_new(path)?;
            }
        }
        Ok(())
    }
}

/// Changes to `directory` again, so that the new mounts apply to the working directory.
///
/// If the user is already there but may not traverse its path, the working directory is kept. That
/// is an error if a step of the plan lies above or below it, since the job could bypass that mount.
fn enter(plan: &Plan, directory: &Path) -> Result<()> {
    let masked = plan
        .steps
        .iter()
        .any(|(path, _)| directory.starts_with(path) || Path::new(path).starts_with(directory));
    match std::env::set_current_dir(directory) {
        Err(error)
            if error.kind() == ErrorKind::PermissionDenied && !masked && is_current(directory) =>
        {
            Ok(())
        }
        result => result.with_context(|| {
            format!(
                "cannot enter {} in the jail: start in a directory that is not hidden",
                directory.display()
            )
        }),
    }
}

fn is_current(directory: &Path) -> bool {
    std::env::current_dir().is_ok_and(|current| current == directory)
}

/// Turns "not found" into success: a path that was removed after planning needs no mount.
fn ignore_not_found<T: Default>(error: anyhow::Error) -> Result<T> {
    match error.downcast_ref::<std::io::Error>() {
        Some(error) if error.kind() == ErrorKind::NotFound => Ok(T::default()),
        _ => Err(error),
    }
}

fn copy(from: impl AsFd, path: &Path, flags: OpenTreeFlags) -> Result<OwnedFd> {
    let always = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_SYMLINK_NOFOLLOW;
    Ok(open_tree(from, path, flags | always).map_err(std::io::Error::from)?)
}

fn copy_tree(path: &Path) -> Result<OwnedFd> {
    copy_tree_at(CWD, path)
}

fn copy_tree_at(from: impl AsFd, path: &Path) -> Result<OwnedFd> {
    let tree = copy(from, path, OpenTreeFlags::AT_RECURSIVE)?;
    if FileType::from_raw_mode(fstat(&tree)?.st_mode).is_symlink() {
        seal(&tree)?;
    }
    Ok(tree)
}

/// Makes a mount read-only, `nosuid` and `nodev`. A mounted symlink needs this for bubblewrap to
/// work in the jail: it adds missing flags by path, which follows the symlink and fails.
pub fn seal(mount: &OwnedFd) -> std::io::Result<()> {
    let flags = libc::MOUNT_ATTR_RDONLY | libc::MOUNT_ATTR_NOSUID | libc::MOUNT_ATTR_NODEV;
    set_flags(mount, flags, Extent::OneMount)
}

fn read_only(tree: OwnedFd) -> Result<OwnedFd> {
    make_read_only(&tree, Extent::WholeTree)?;
    Ok(tree)
}

fn attach(mount: &OwnedFd, path: impl AsRef<Path>) -> Result<()> {
    let moved = move_mount(
        mount,
        "",
        CWD,
        path.as_ref(),
        MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH,
    );
    Ok(moved.map_err(std::io::Error::from)?)
}

fn tmpfs(mode: &str) -> Result<OwnedFd> {
    filesystem("tmpfs", &[("mode", mode)], MountAttrFlags::empty())
}

fn filesystem(kind: &str, options: &[(&str, &str)], flags: MountAttrFlags) -> Result<OwnedFd> {
    let context = fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    for &(key, value) in options {
        fsconfig_set_string(&context, key, value)?;
    }
    fsconfig_create(&context)?;
    let flags = flags | MountAttrFlags::MOUNT_ATTR_NOSUID | MountAttrFlags::MOUNT_ATTR_NODEV;
    Ok(fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, flags)?)
}
