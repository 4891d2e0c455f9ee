//! Puts a copy of a file in its place. At every moment the name has the whole content, and a save that
//! the user makes meanwhile wins.

use std::fs::{self, File, FileTimes, Metadata};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};

use fence_sys::fd::proc_link;
use fence_sys::lease;
use rustix::buffer::spare_capacity;
use rustix::fs::{self as raw, AtFlags, CWD, RenameFlags, XattrFlags};
use rustix::io::Errno;
use tempfile::TempPath;

use crate::os::directory::Directory;
use crate::sandbox::search::shared_files::{SharedFile, identity};

/// The kernel's limit on the value of an extended attribute, and on the list of their names.
const MAX_ATTRIBUTE: usize = 64 << 10;

pub struct OwnCopy {
    original: File,
    /// The original, before it was read.
    before: Metadata,
    copy: File,
    /// Only where a file cannot be made without a name, as on NFS.
    _draft: Option<TempPath>,
}

impl OwnCopy {
    pub fn of(file: &SharedFile) -> io::Result<Self> {
        let (directory, name) = Directory::around(&file.names[0])?;
        let original = open(&directory.join(name))?;
        let before = original.metadata()?;
        if identity(&before) != identity(&file.metadata) {
            return Err(changed());
        }
        let (copy, _draft) = create_in(&directory)?;
        // This fails for another user's file, whose copy would be this user's.
        fchown(&copy, Some(before.uid()), Some(before.gid()))?;
        copy_content(&original, &copy, before.len())?;
        copy_attributes(&original, &copy)?;
        copy.set_permissions(before.permissions())?;
        let times = FileTimes::new().set_accessed(before.accessed()?);
        copy.set_times(times.set_modified(before.modified()?))?;
        Ok(Self {
            original,
            before,
            copy,
            _draft,
        })
    }

    pub fn file(&self) -> &File {
        &self.copy
    }

    /// Names that were links to each other stay so.
    pub fn take_names(self, names: &[PathBuf]) -> io::Result<()> {
        // A program that has the file open would go on writing to the original.
        let has_lease = match lease::take_against_writers(&self.original) {
            Err(error) if error.kind() == ErrorKind::WouldBlock && !self.is_on_nfs() => {
                return Err(io::Error::other("a program has it open for writing"));
            }
            taken => taken.is_ok(),
        };
        let changed_at = |file: &Metadata| (file.ctime(), file.ctime_nsec());
        if changed_at(&self.original.metadata()?) != changed_at(&self.before) {
            return Err(changed());
        }
        for name in names {
            self.take_name(name, has_lease)?;
        }
        Ok(())
    }

    fn take_name(&self, path: &Path, has_lease: bool) -> io::Result<()> {
        let (directory, name) = Directory::around(path)?;
        let target = directory.join(name);
        let spare = directory.join(spare_name(&self.before));
        let holds_original = |path: &Path| {
            let is_same = |now: Metadata| {
                identity(&now) == identity(&self.before)
                    && now.modified().ok() == self.before.modified().ok()
            };
            path.symlink_metadata().is_ok_and(is_same)
                && (!has_lease || matches!(lease::has_writer_waiting(&self.original), Ok(false)))
        };
        if !holds_original(&target) {
            return Err(changed());
        }
        // The original still has its name, so a spare is only a copy that a killed run left.
        let _ = fs::remove_file(&spare);
        let copy = proc_link(self.copy.as_raw_fd());
        raw::linkat(CWD, copy, CWD, &spare, AtFlags::SYMLINK_FOLLOW)?;

        let exchange = || raw::renameat_with(CWD, &spare, CWD, &target, RenameFlags::EXCHANGE);
        let outcome = match exchange() {
            Ok(()) if holds_original(&spare) => Ok(()),
            // The user saved just now. If this fails, their version must stay under the spare name.
            Ok(()) => {
                exchange()?;
                Err(changed())
            }
            // The filesystem cannot exchange names.
            Err(Errno::INVAL) if holds_original(&target) => return fs::rename(&spare, &target),
            Err(error) => Err(error.into()),
        };
        fs::remove_file(&spare)?;
        outcome
    }

    /// NFS refuses a lease on any file that its server has not delegated.
    fn is_on_nfs(&self) -> bool {
        raw::fstatfs(&self.original).is_ok_and(|it| it.f_type == raw::NFS_SUPER_MAGIC)
    }
}

/// Removes the original's last name in the project, if a run was killed just before it did.
pub fn remove_if_left_over(file: &SharedFile) -> bool {
    let [name] = &file.names[..] else {
        return false;
    };
    name.ends_with(spare_name(&file.metadata)) && fs::remove_file(name).is_ok()
}

/// Whether a copy of the file at `path` would take no room.
pub fn can_share_blocks(path: &Path) -> bool {
    let try_it = || -> io::Result<()> {
        let (directory, name) = Directory::around(path)?;
        let (copy, _draft) = create_in(&directory)?;
        Ok(raw::ioctl_ficlone(copy, open(&directory.join(name))?)?)
    };
    try_it().is_ok()
}

/// The name of the copy just before the exchange, and of the original just after it.
fn spare_name(original: &Metadata) -> String {
    format!(".fence-link-{}", original.ino())
}

fn changed() -> io::Error {
    io::Error::other("it changed while it was copied")
}

fn open(path: &Path) -> io::Result<File> {
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
    File::options().read(true).custom_flags(flags).open(path)
}

fn create_in(directory: &Directory) -> io::Result<(File, Option<TempPath>)> {
    let mut options = File::options();
    options.write(true).mode(0o600);
    match options
        .custom_flags(libc::O_TMPFILE)
        .open(directory.join(""))
    {
        Err(error) if error.kind() == ErrorKind::Unsupported => {
            let real = fence_sys::fd::current_path(directory.descriptor())?;
            let (file, name) = tempfile::NamedTempFile::new_in(real)?.into_parts();
            Ok((file, Some(name)))
        }
        file => Ok((file?, None)),
    }
}

/// Shares the blocks if the filesystem can, and else keeps the holes.
fn copy_content(mut from: &File, mut to: &File, length: u64) -> io::Result<()> {
    if raw::ioctl_ficlone(to, from).is_ok() {
        return Ok(());
    }
    let mut end = 0;
    while end < length {
        let start = match raw::seek(from, raw::SeekFrom::Data(end)) {
            Err(Errno::NXIO) => break,
            start => start?,
        };
        end = raw::seek(from, raw::SeekFrom::Hole(start))?;
        from.seek(SeekFrom::Start(start))?;
        to.seek(SeekFrom::Start(start))?;
        io::copy(&mut from.take(end - start), &mut to)?;
    }
    to.set_len(length)
}

/// These include the access control list, in place of any that the directory gave the copy.
fn copy_attributes(from: &File, to: &File) -> io::Result<()> {
    let _ = raw::fremovexattr(to, "system.posix_acl_access");
    let mut names = Vec::with_capacity(MAX_ATTRIBUTE);
    match raw::flistxattr(from, spare_capacity(&mut names)) {
        Err(Errno::NOTSUP) => return Ok(()),
        listed => listed?,
    };
    for name in names.split_inclusive(|&byte| byte == 0) {
        let name = &name[..name.len() - 1];
        let mut value = Vec::with_capacity(MAX_ATTRIBUTE);
        raw::fgetxattr(from, name, spare_capacity(&mut value))?;
        match raw::fsetxattr(to, name, &value, XattrFlags::empty()) {
            // A security module has labelled the copy, and may allow no other label.
            Err(_) if name == b"security.selinux" => {}
            set => set?,
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::unix::fs::FileExt;

    use super::*;

    /// A directory in which `inside` and `outside` are one file.
    fn linked() -> (tempfile::TempDir, SharedFile) {
        let directory = tempfile::tempdir().unwrap();
        let inside = directory.path().canonicalize().unwrap().join("inside");
        fs::write(&inside, "old").unwrap();
        fs::hard_link(&inside, directory.path().join("outside")).unwrap();
        let file = SharedFile {
            metadata: inside.metadata().unwrap(),
            names: vec![inside],
        };
        (directory, file)
    }

    #[test]
    fn a_save_during_the_copy_is_kept() {
        let by_rename = |path: &Path| {
            fs::write(path.with_extension("new"), "new").unwrap();
            fs::rename(path.with_extension("new"), path).unwrap();
        };
        let in_place = |path: &Path| fs::write(path, "new").unwrap();
        for save in [by_rename, in_place] as [fn(&Path); 2] {
            let (directory, file) = linked();
            let original = File::open(&file.names[0]).unwrap();
            original.set_modified(std::time::UNIX_EPOCH).unwrap();
            let copy = OwnCopy::of(&file).unwrap();
            save(&file.names[0]);
            assert!(copy.take_names(&file.names).is_err());
            assert_eq!(fs::read(&file.names[0]).unwrap(), b"new");
            assert_eq!(fs::read_dir(&directory).unwrap().count(), 2);
        }
    }

    #[test]
    fn a_file_that_is_open_for_writing_keeps_its_name() {
        let (_directory, file) = linked();
        let mut log = File::options().append(true).open(&file.names[0]).unwrap();
        assert!(OwnCopy::of(&file).unwrap().take_names(&file.names).is_err());
        log.write_all(b" and more").unwrap();
        assert_eq!(fs::read(&file.names[0]).unwrap(), b"old and more");
    }

    #[test]
    fn a_sparse_file_keeps_its_holes() {
        let from = tempfile::tempfile().unwrap();
        let to = tempfile::tempfile().unwrap();
        from.write_all_at(b"middle", 1 << 29).unwrap();
        from.set_len(1 << 30).unwrap();
        copy_content(&from, &to, 1 << 30).unwrap();
        let mut middle = [0; 6];
        to.read_exact_at(&mut middle, 1 << 29).unwrap();
        let copied = to.metadata().unwrap();
        assert_eq!((&middle, copied.len()), (b"middle", 1 << 30));
        assert!(copied.blocks() < 10_000);
    }
}
