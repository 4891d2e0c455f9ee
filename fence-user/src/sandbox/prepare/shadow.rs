//! Brings a shadow up to date with the user's directory. A job may have left anything in it.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::Path;

use anyhow::Result;

use crate::os::directory::Directory;
use crate::os::owner::create_dir_all;
use crate::sandbox::agents::store::Shadow;
use crate::sandbox::plan::private::{Entry, ShadowContents};

/// Makes the directories of the shadow at `place`, if this is its first run.
pub fn make(place: &Path) -> Result<Shadow> {
    let shadow = Shadow::at(place);
    create_dir_all(&shadow.files)?;
    create_dir_all(&shadow.bases)?;
    Ok(shadow)
}

pub fn fill(shadow: &Shadow, contents: &ShadowContents) -> Result<()> {
    let files = Directory::open(&shadow.files)?;
    let bases = Directory::open(&shadow.bases)?;
    // Two runs can start at once.
    bases.file().lock()?;
    for copied_earlier in fs::read_dir(&shadow.bases)? {
        let name = copied_earlier?.file_name();
        if contents.follows_user(&name) && contents.user_lacks(&name) {
            files.remove(&name)?;
            bases.remove(&name)?;
        }
    }
    for (name, entry) in &contents.entries {
        match entry {
            Entry::Copy(bytes, permissions) => refresh(&files, &bases, name, bytes, permissions)?,
            Entry::Link(target) => make_link(&files, name, target)?,
            Entry::DirectoryMountPoint => make_subdirectory(&files, name)?,
            Entry::FileMountPoint => make_file(&files, name)?,
        }
    }
    for (name, text) in &contents.spec.adds {
        if contents.user_lacks(name.as_ref()) {
            files.replace(name, text.as_bytes())?;
        }
    }
    for name in &contents.spec.per_run {
        make_directory(shadow, name.as_ref())?;
    }
    Ok(())
}

/// Makes `path` a directory in what the job sees.
pub fn make_directory(shadow: &Shadow, path: &Path) -> Result<()> {
    let mut directory = Directory::open(&shadow.files)?;
    for name in path {
        make_subdirectory(&directory, name)?;
        directory = directory.subdirectory(name)?;
    }
    Ok(())
}

/// The job keeps its version of a file until the user changes theirs.
fn refresh(
    files: &Directory,
    bases: &Directory,
    name: &OsStr,
    bytes: &[u8],
    permissions: &Permissions,
) -> Result<()> {
    if has_file(files, name) && bases.read(name).is_ok_and(|base| base == bytes) {
        return Ok(());
    }
    files.remove(name)?;
    files.replace(name, bytes)?;
    let copy = File::options()
        .read(true)
        .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK)
        .open(files.join(name))?;
    copy.set_permissions(permissions.clone())?;
    Ok(bases.replace(name, bytes)?)
}

fn make_link(files: &Directory, name: &OsStr, target: &Path) -> Result<()> {
    if !fs::read_link(files.join(name)).is_ok_and(|old| old == target) {
        files.remove(name)?;
        symlink(target, files.join(name))?;
    }
    Ok(())
}

fn make_subdirectory(directory: &Directory, name: &OsStr) -> Result<()> {
    let entry = directory.join(name).symlink_metadata();
    if !entry.is_ok_and(|entry| entry.is_dir()) {
        directory.remove(name)?;
        directory.subdirectory(name)?;
    }
    Ok(())
}

fn make_file(files: &Directory, name: &OsStr) -> Result<()> {
    if !has_file(files, name) {
        files.remove(name)?;
        files.replace(name, b"")?;
    }
    Ok(())
}

fn has_file(directory: &Directory, name: &OsStr) -> bool {
    let entry = directory.join(name).symlink_metadata();
    entry.is_ok_and(|entry| entry.is_file())
}
