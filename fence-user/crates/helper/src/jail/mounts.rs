//! Carries out a mount plan, in the jail's own mount namespace.
//!
//! The plan comes from the untrusted caller. No step can make a read-only mount of the host
//! writable or reveal what one hides, so no plan gives the user more access than they had.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use fence_sys::mount::{Extent, make_read_only, set_flags};
use fence_wire::channel::Fd;
use fence_wire::jail::build::Built;
use fence_wire::jail_paths::JAIL_EVENTS;
use fence_wire::mount_plan::{Action, Plan, Setup, TerminalAlias};
use rustix::fs::{CWD, FileType, Mode, OFlags, fstat, openat};
use rustix::mount::{
    MountAttrFlags, MountPropagationFlags, OpenTreeFlags, mount_change, open_tree,
};

use super::calls::{attach, copy_one, copy_tree, filesystem, ignore_not_found, read_only, tmpfs};
use super::host_view::HostView;
use super::{own_directory, pins};

/// Mounts that the job must not see are attached here. The job's own `/proc` then covers them.
const HIDDEN_MOUNT_POINT: &str = "/proc";
/// How often to try mounting a file that its user keeps replacing, as an editor does when it saves.
const MAX_TRIES: usize = 20;

pub struct Applied {
    pub built: Built,
    /// The tmpfs at [`HIDDEN_MOUNT_POINT`].
    pub hidden: OwnedFd,
}

/// Builds the job's view of the files and enters its directory.
pub fn apply(setup: &Setup, detached: &[Fd]) -> Result<Applied> {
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

    let host = HostView::take().context("cannot clone the host's mounts")?;
    if plan.closed {
        make_read_only(&root, Extent::WholeTree)?;
    }
    let mut mounter = Mounter {
        host: &host,
        detached,
        files: tmpfs("0755")?,
        files_created: 0,
        covers: Vec::new(),
        copies: Vec::new(),
    };
    attach(&mounter.files, HIDDEN_MOUNT_POINT)?;
    host.attach_in(HIDDEN_MOUNT_POINT.as_ref())?;
    pins::prevent_renames(&plan.unrenamable, HIDDEN_MOUNT_POINT.as_ref())?;
    attach(
        &filesystem("proc", &[], MountAttrFlags::MOUNT_ATTR_NOEXEC)?,
        "/proc",
    )
    .context("cannot mount /proc")?;

    mounter.perform_all(&plan.steps)?;
    mounter.prevent_renames(&plan.unrenamable_after_steps)?;
    let record = mounter
        .record()
        .context("cannot set up the job's copy of its record")?;
    mounter.perform_all(&plan.provided)?;
    let notify = own_directory::add_sockets(setup.socket_slots, setup.notify)
        .context("cannot set up the sockets in /run/fence")?;
    let gh_socket = setup
        .gh_socket
        .then(own_directory::listen_for_gh)
        .transpose();
    let gh_socket = gh_socket.context("cannot make gh's socket in /run/fence")?;
    for cover in &mounter.covers {
        if cover.access == Access::ReadOnly {
            make_read_only(&cover.mount, Extent::OneMount)?;
        }
    }
    let copies = mounter.copies.into_iter();
    let hidden = mounter.files;
    host.remove(HIDDEN_MOUNT_POINT.as_ref())
        .context("cannot take the host's mounts out of the jail")?;
    if setup.job_mounts {
        stack_root().context("cannot keep the jail's mounts in the job's own namespaces")?;
    }
    enter(plan, setup.directory.as_ref())?;
    let built = Built {
        events: Fd(record.into()),
        copies: copies.map(|copy| Fd(copy.into())).collect(),
        notify: notify.map(|socket| Fd(socket.into())),
        gh_socket: gh_socket.map(|socket| Fd(socket.into())),
    };
    Ok(Applied { built, hidden })
}

/// Mounts a copy of the finished tree on `/`, and makes that the root.
///
/// A sandbox of the job's replaces its root and unmounts the old one. Protected paths would then be no
/// mount points in its namespace, and could be renamed. But the tree beneath the root is copied into
/// each new namespace, no path leads to it, and the kernel will not uncover it.
fn stack_root() -> Result<()> {
    let root = copy_tree(CWD, "/".as_ref())?;
    attach(&root, "/")?;
    rustix::process::fchdir(&root)?;
    Ok(rustix::process::chroot(".")?)
}

fn alias_terminal(TerminalAlias { pty, path }: &TerminalAlias) -> Result<()> {
    let pty = copy_one(CWD, pty.as_ref())?;
    // Accept only a device. A non-recursive clone of a directory would reveal what its submounts
    // hide.
    let kind = FileType::from_raw_mode(fstat(&pty)?.st_mode);
    ensure!(kind.is_char_device(), "it is no terminal");
    attach(&pty, path)
}

/// State shared by the steps of a plan.
struct Mounter<'a> {
    host: &'a HostView,
    /// The mounts of [`Action::Attach`].
    detached: &'a [Fd],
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

impl MountPoint {
    fn of(tree: &OwnedFd) -> Result<Self> {
        Ok(match FileType::from_raw_mode(fstat(tree)?.st_mode) {
            FileType::Directory => Self::Directory,
            _ => Self::File,
        })
    }
}

impl Mounter<'_> {
    fn perform_all(&mut self, steps: &[(OsString, Action)]) -> Result<()> {
        for (path, action) in steps {
            self.perform(path.as_ref(), action)
                .with_context(|| format!("cannot set up {}", path.display()))?;
        }
        Ok(())
    }

    /// For use once `/proc` covers the hidden place, to which only a descriptor then leads.
    fn prevent_renames(&self, directories: &[OsString]) -> Result<()> {
        if directories.is_empty() {
            return Ok(());
        }
        let place = fence_sys::fd::proc_link(self.files.as_raw_fd()).join("after-steps");
        fs::create_dir(&place)?;
        pins::prevent_renames(directories, &place)
    }

    fn perform(&mut self, path: &Path, action: &Action) -> Result<()> {
        match action {
            Action::ReadOnly => copy_tree(CWD, path)
                .and_then(|tree| attach(&read_only(tree)?, path))
                .or_else(ignore_not_found),
            // The kernel refuses a mount that is attached in the caller's namespace.
            Action::Attach(number) => {
                let Fd(mount) = self.detached.get(*number).context("a mount is missing")?;
                self.make_mount_point(path, MountPoint::Directory)?;
                attach(mount, path)
            }
            Action::Restore { read_only } => self.restore(path, *read_only),
            Action::Bind { source, read_only } => {
                let tree = self.host.copy_tree(source.as_ref());
                let tree = tree.with_context(|| format!("cannot open {}", source.display()))?;
                self.make_mount_point(path, MountPoint::of(&tree)?)?;
                mount_tree(path, tree, *read_only)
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

    /// Mounts what the host has at `path`. The kernel refuses that if the file has been replaced since it
    /// was cloned.
    fn restore(&self, path: &Path, read_only: bool) -> Result<()> {
        for _ in 0..MAX_TRIES {
            let original = self.host.copy_tree(path).map(Some);
            let Some(tree) = original.or_else(ignore_not_found)? else {
                return Ok(());
            };
            // If the path cannot be made in the jail, the job has no way to it.
            let made = self.make_mount_point(path, MountPoint::of(&tree)?);
            if !made.map(|()| true).or_else(ignore_not_found)? {
                return Ok(());
            }
            let mounted = mount_tree(path, tree, read_only).map(|()| true);
            if mounted.or_else(ignore_not_found)? {
                return Ok(());
            }
        }
        bail!("it keeps being replaced")
    }

    fn cover(&mut self, path: &Path, mode: &str, access: Access) -> Result<()> {
        let mount = tmpfs(mode)?;
        attach(&mount, path)?;
        self.covers.push(Cover { mount, access });
        Ok(())
    }

    /// Mounts a new, empty file over `path`, read-only, and returns a writable handle to it.
    fn mount_empty_file(&mut self, path: &Path, mode: u32) -> Result<File> {
        self.files_created += 1;
        let name = self.files_created.to_string();
        let flags = OFlags::CREATE | OFlags::WRONLY | OFlags::CLOEXEC;
        let file = openat(&self.files, &name, flags, Mode::from_raw_mode(mode))?;
        attach(&read_only(copy_one(&self.files, name.as_ref())?)?, path)?;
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

fn mount_tree(path: &Path, tree: OwnedFd, is_read_only: bool) -> Result<()> {
    if is_read_only {
        make_read_only(&tree, Extent::WholeTree)?;
    }
    attach(&tree, path)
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
