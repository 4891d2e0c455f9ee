//! Decides what a shadow holds: a directory in fence's state that the job sees in place of one of
//! the user's.
//!
//! The user's subdirectories appear in it read-only. The user's files are copied into it, because
//! programs save a file by renaming another over it, which a mount would refuse.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::os::resolved_path::ResolvedPath;
use crate::sandbox::agents::json;
use crate::sandbox::agents::spec::{Kind, Spec};
use crate::sandbox::plan::requests::{By, MountRequest, MountRequests};

/// A larger file is shown read-only.
const MAX_COPIED: u64 = 4 << 20;

pub struct ShadowContents {
    /// What stands for each entry of the user's directory.
    pub entries: BTreeMap<OsString, Entry>,
    real: PathBuf,
    pub spec: Spec,
    /// The entries that hold a path at which the job must find the user's own file.
    shown: BTreeSet<OsString>,
}

pub enum Entry {
    /// A copy of the user's file. The bytes are read at once, with the check that the job may read
    /// them.
    Copy(Vec<u8>, Permissions),
    /// A symlink with this target.
    Link(PathBuf),
    /// An empty directory, on which the user's is mounted.
    DirectoryMountPoint,
    /// An empty file, on which the user's is mounted.
    FileMountPoint,
}

impl ShadowContents {
    /// Asks for the user's directory `real` to be replaced with a shadow, and for the mounts in that.
    pub fn request(requests: &mut MountRequests, real: &Path, spec: &Spec) -> Result<Self> {
        let contents = Self::list(requests, real, spec)?;
        for path in contents.mount_points() {
            if !requests.has_replacement_at(&path) && requests.text_at(&path).is_none() {
                requests.add(path, MountRequest::Visible(By::Jail));
            }
        }
        for name in &spec.per_run {
            requests.add(real.join(name), MountRequest::Scratch);
        }
        let read_only = spec.kind == Some(Kind::ReadOnly);
        requests.add(real, MountRequest::ReadOnly(By::Policy));
        requests.add(real, MountRequest::OwnVersion { read_only });
        Ok(contents)
    }

    /// Decides what stands for each entry of the user's directory `real`.
    pub fn list(requests: &mut MountRequests, real: &Path, spec: &Spec) -> Result<Self> {
        let mut contents = Self {
            entries: BTreeMap::new(),
            real: real.into(),
            spec: spec.clone(),
            shown: requests.shown_in(real),
        };
        let mut names = requests.mount_points.new_directories_in(real);
        if !requests.mount_points.will_be_made(real) || real.exists() {
            for entry in fs::read_dir(real)? {
                names.push(entry?.file_name());
            }
        }
        for name in names {
            let path = real.join(&name);
            // The job cannot reach the user's symlink, and must be able to replace its own.
            if path.is_symlink() && !requests.is_restricted(&ResolvedPath::of(&path).end) {
                requests.remove(&path, &MountRequest::AlwaysReadOnly);
            }
            if !contents.follows_user(&name) {
                continue;
            }
            if let Some(entry) = contents.entry_for(requests, &name)? {
                contents.entries.insert(name, entry);
            }
        }
        Ok(contents)
    }

    /// Sets `key` to true in the job's copy of the JSON file `name`, or makes one with only that. A file that is no
    /// JSON stays as it is, for the agent to complain of.
    pub fn turn_on(&mut self, name: &OsStr, key: &str) {
        if self.user_lacks(name) {
            let empty = Entry::Copy("{}".into(), Permissions::from_mode(0o600));
            self.entries.insert(name.into(), empty);
        }
        let change = [(vec![key.into()], Some(true.into()))].into();
        if let Some(Entry::Copy(bytes, _)) = self.entries.get_mut(name)
            && let Ok(text) = str::from_utf8(bytes)
            && json::leaves(text).is_ok()
            && let Ok(changed) = json::apply(text, &change)
        {
            *bytes = changed.into();
        }
    }

    /// Whether something in the entry `name` must be the user's own.
    pub fn shows(&self, name: &OsStr) -> bool {
        self.shown.contains(name)
    }

    /// The paths at which the user's own entry is to be mounted.
    pub fn mount_points(&self) -> impl Iterator<Item = PathBuf> {
        let entries = self.entries.iter();
        entries
            .filter(|(_, it)| matches!(it, Entry::DirectoryMountPoint | Entry::FileMountPoint))
            .map(|(name, _)| self.real.join(name))
    }

    /// Whether the shadow's entry `name` stands for the user's. If not, it is the job's own data, or a
    /// sign-in, which is kept in step key by key.
    pub fn follows_user(&self, name: &OsStr) -> bool {
        let is_name = |listed: &String| name == listed.as_str();
        // Of sessions behind a symlink, the job gets that link.
        let is_link_to_sessions =
            self.spec.sessions.keys().any(is_name) && self.real.join(name).is_symlink();
        let is_jobs_own = self.spec.is_data(name) && !is_link_to_sessions;
        self.shown.contains(name) || !is_jobs_own && !self.spec.sign_in.keys().any(is_name)
    }

    /// Whether the user's directory has no entry `name`.
    pub fn user_lacks(&self, name: &OsStr) -> bool {
        self.real.join(name).symlink_metadata().is_err()
    }

    /// `None` for what the job does not get, such as a socket or a file that cannot be read.
    fn entry_for(&self, requests: &MountRequests, name: &OsStr) -> io::Result<Option<Entry>> {
        let path = self.real.join(name);
        let is_shown = self.shown.contains(name);
        if requests.mount_points.new_directories().contains(&path) {
            return Ok(Some(Entry::DirectoryMountPoint));
        }
        let Ok(entry) = path.symlink_metadata() else {
            return Ok(None);
        };
        if let Ok(target) = path.metadata()
            && target.is_file()
            && target.len() <= MAX_COPIED
            && !is_shown
            && !is_concealed(requests, &path)
        {
            let bytes = fs::read(&path).ok();
            return Ok(bytes.map(|bytes| Entry::Copy(bytes, target.permissions())));
        }
        Ok(if entry.is_symlink() {
            Some(Entry::Link(fs::read_link(&path)?))
        } else if entry.is_dir() {
            Some(Entry::DirectoryMountPoint)
        } else if entry.is_file() || is_shown {
            Some(Entry::FileMountPoint)
        } else {
            None
        })
    }
}

/// Whether the job must not read `path`, or the file that it leads to.
fn is_concealed(requests: &MountRequests, path: &Path) -> bool {
    requests.is_hidden_by_policy(path)
        || path.canonicalize().is_ok_and(|real| {
            requests.is_hidden_by_policy(&real) || requests.text_at(&real).is_some()
        })
}
