//! A directory in fence's state that the job sees in place of one of the user's.
//!
//! The user's subdirectories appear in it read-only. The user's files are copied into it, because
//! programs save a file by renaming another over it, which a mount would refuse.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::Result;
use fence_wire::mount_plan::Action;

use super::spec::{Kind, Spec};
use crate::os::directory::Directory;
use crate::os::resolved_path::ResolvedPath;
use crate::sandbox::plan::requests::{By, MountRequest, MountRequests};

/// The directory in a shadow's place that the job sees.
pub const FILES: &str = "files";
/// A larger file is shown read-only.
const MAX_COPIED: u64 = 4 << 20;

pub struct Shadow {
    /// What the job sees.
    pub files: PathBuf,
    /// Each of the user's files as it was when last copied. The job does not see these.
    pub bases: PathBuf,
}

impl Shadow {
    pub fn at(place: &Path) -> Result<Self> {
        let shadow = Self {
            files: place.join(FILES),
            bases: place.join("bases"),
        };
        crate::os::owner::create_dir_all(&shadow.files)?;
        crate::os::owner::create_dir_all(&shadow.bases)?;
        Ok(shadow)
    }

    /// Makes `path` a directory in what the job sees, whatever a job has left there.
    pub fn make_directory(&self, path: &Path) -> Result<()> {
        let mut directory = Directory::open(&self.files)?;
        for name in path {
            make_mount_point(&directory, name, true)?;
            directory = directory.subdirectory(name)?;
        }
        Ok(())
    }

    /// Brings it up to date with the user's directory `real`, and has it mounted there.
    pub fn mount(&self, requests: &mut MountRequests, real: &Path, spec: &Spec) -> Result<()> {
        let (files, bases) = (Directory::open(&self.files)?, Directory::open(&self.bases)?);
        // Two runs can start at once.
        bases.file().lock()?;
        let shown = requests.shown_in(real);
        let names: BTreeSet<OsString> = (fs::read_dir(real)?.chain(fs::read_dir(&self.bases)?))
            .map(|entry| Ok(entry?.file_name()))
            .collect::<Result<_>>()?;
        for name in &names {
            let path = real.join(name);
            // The job cannot reach the user's symlink, and must be able to replace its own.
            if path.is_symlink() && !requests.is_restricted(&ResolvedPath::of(&path).end) {
                requests.remove(&path, &MountRequest::AlwaysReadOnly);
            }
            let is_named = |list: &str| name == OsStr::new(list);
            // Of sessions behind a symlink, the job gets that link.
            let is_link_to_sessions =
                spec.sessions.keys().any(|it| is_named(it)) && path.is_symlink();
            let is_own = spec.is_data(name) && !is_link_to_sessions;
            if !shown.contains(name) && (is_own || spec.sign_in.keys().any(|file| is_named(file))) {
                continue;
            }
            let is_small_file = path
                .metadata()
                .is_ok_and(|file| file.is_file() && file.len() <= MAX_COPIED);
            let is_concealed = |real: PathBuf| {
                requests.is_hidden_by_policy(&real) || requests.text_at(&real).is_some()
            };
            let is_secret =
                requests.is_hidden_by_policy(&path) || path.canonicalize().is_ok_and(is_concealed);
            match path.symlink_metadata() {
                Err(_) => [&files, &bases]
                    .iter()
                    .try_for_each(|side| side.remove(name))?,
                // A copy of what a link leads to is taken only from where the job could read it.
                Ok(_) if is_small_file && !is_secret && !shown.contains(name) => {
                    if let Ok(bytes) = fs::read(&path) {
                        refresh(&files, &bases, name, &bytes, &path)?;
                    }
                }
                Ok(file) if file.is_symlink() => {
                    let target = fs::read_link(&path)?;
                    if fs::read_link(files.join(name)).ok().as_ref() != Some(&target) {
                        files.remove(name)?;
                        symlink(target, files.join(name))?;
                    }
                }
                Ok(file) if file.is_dir() || file.is_file() || shown.contains(name) => {
                    make_mount_point(&files, name, file.is_dir())?;
                    if !requests.is_replaced(&path) && requests.text_at(&path).is_none() {
                        requests.add(path, MountRequest::Visible(By::Jail));
                    }
                }
                Ok(_) => {}
            }
        }
        for (name, text) in &spec.adds {
            if real.join(name).symlink_metadata().is_err() {
                files.replace(name, text.as_bytes())?;
            }
        }
        for name in &spec.per_run {
            self.make_directory(name.as_ref())?;
            requests.add(real.join(name), MountRequest::Scratch);
        }
        let source = self.files.clone().into();
        requests.add(real, MountRequest::ReadOnly(By::Policy));
        requests.add(
            real,
            MountRequest::Replaced(Action::Bind {
                source,
                read_only: spec.kind == Some(Kind::ReadOnly),
            }),
        );
        Ok(())
    }
}

/// The job keeps its version of a file until the user changes theirs.
fn refresh(
    files: &Directory,
    bases: &Directory,
    name: &OsStr,
    bytes: &[u8],
    real: &Path,
) -> Result<()> {
    let is_file = files
        .join(name)
        .symlink_metadata()
        .is_ok_and(|file| file.is_file());
    if !is_file || bases.read(name).ok().as_deref() != Some(bytes) {
        files.remove(name)?;
        files.replace(name, bytes)?;
        let copy = fs::File::options()
            .read(true)
            .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK)
            .open(files.join(name))?;
        copy.set_permissions(real.metadata()?.permissions())?;
        bases.replace(name, bytes)?;
    }
    Ok(())
}

fn make_mount_point(files: &Directory, name: &OsStr, is_directory: bool) -> Result<()> {
    let fits = |file: fs::Metadata| {
        if is_directory {
            file.is_dir()
        } else {
            file.is_file()
        }
    };
    if !files.join(name).symlink_metadata().is_ok_and(fits) {
        files.remove(name)?;
        match is_directory {
            true => drop(files.subdirectory(name)?),
            false => files.replace(name, b"")?,
        }
    }
    Ok(())
}
