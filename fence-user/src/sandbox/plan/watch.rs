//! What the keeper must check when the run ends, since no mount can prevent it: a protected path that
//! is created during the run, or replaced from outside the jail.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use fence_core::receipt::{Limit, limits};
use rustix::time::{ClockId, clock_gettime};

use super::mount_points::MountPoints;
use super::requests::MountRequests;
use crate::os::resolved_path::ResolvedPath;
use crate::sandbox::git;
use crate::sandbox::search::protected_list::{self, IN_GIT_DIR};
use crate::sandbox::search::protected_paths::{Found, Search};

/// Seconds and nanoseconds, as in a file's times.
pub type FileTime = (i64, i64);

pub struct FileWatch {
    /// The jail's mount requests, without the restrictions that are being watched.
    pub exposure: MountRequests,
    /// Each watched path, as it was at the start.
    pub known: BTreeMap<PathBuf, PathState>,
    /// The search for protected paths, to be run again at the end.
    pub search: Option<Search>,
    /// What the search found at the start.
    pub found: Found,
    /// The watched symlinks whose target may change.
    pub relocated: BTreeSet<PathBuf>,
    /// The files with a hard link that was not found.
    linked: Vec<PathBuf>,
    pub started: FileTime,
}

/// Each is `None` if that file is missing.
pub struct PathState {
    /// The directory entry itself.
    pub entry: Option<FileVersion>,
    /// What it leads to, which is the same unless it is a symlink.
    pub target: Option<FileVersion>,
}

/// Differs if a file has been modified, or replaced by another of the same name.
#[derive(PartialEq)]
pub struct FileVersion {
    device: u64,
    inode: u64,
    created: Option<SystemTime>,
    /// The ctime of a regular file. `None` for a directory, whose mount protects its content.
    changed: Option<FileTime>,
}

impl FileWatch {
    pub fn new(exposure: MountRequests) -> Self {
        let now = clock_gettime(ClockId::RealtimeCoarse);
        Self {
            exposure,
            known: BTreeMap::new(),
            search: None,
            found: Found::default(),
            relocated: BTreeSet::new(),
            linked: Vec::new(),
            started: (now.tv_sec, now.tv_nsec),
        }
    }

    /// Watches `path`, if only its own mount keeps the job from changing it.
    pub fn add(&mut self, path: &Path) {
        self.add_resolved(path, &ResolvedPath::of(path));
    }

    pub fn add_resolved(&mut self, path: &Path, resolved: &ResolvedPath) {
        if self.exposes(resolved) {
            self.known.insert(path.into(), PathState::of(path));
        }
    }

    /// Watches a file with a hard link that was not found.
    pub fn add_linked(&mut self, file: &Path) {
        self.known.insert(file.into(), PathState::of(file));
        self.linked.push(file.into());
    }

    /// Runs `search` and keeps it to run again at the end. Returns the paths to protect and watch.
    pub fn search(
        &mut self,
        search: Search,
        global_git: &git::Config,
        exposure: MountRequests,
    ) -> Vec<PathBuf> {
        self.found = search.run(global_git);
        self.search = Some(search);
        self.exposure = exposure;
        self.found.paths.keys().cloned().collect()
    }

    /// Notes that fence has itself made `mount_points`, so that none is taken for the job's work.
    pub fn note_made(&mut self, mount_points: &MountPoints) {
        for (path, state) in &mut self.known {
            if state.target.is_none() && mount_points.will_be_made(&ResolvedPath::of(path).end) {
                *state = PathState::of(path);
            }
        }
        if let Some(search) = &mut self.search {
            search.to_be_made.clear();
        }
    }

    /// Notes that fence has itself replaced `config` with a symlink.
    pub fn note_relocated(&mut self, config: PathBuf) {
        self.known.insert(config.clone(), PathState::of(&config));
        self.relocated.insert(config);
    }

    /// Whether there is anything to check when the run ends.
    pub fn is_needed(&self) -> bool {
        self.search.is_some() || !self.known.is_empty()
    }

    /// Whether the job could change `path`, but for the restrictions that are being watched.
    pub fn is_exposed(&self, path: &Path) -> bool {
        self.exposes(&ResolvedPath::of(path))
    }

    pub fn exposes(&self, resolved: &ResolvedPath) -> bool {
        let mut steps = resolved.links.iter().chain([&resolved.end]);
        steps.any(|step| self.exposure.is_writable(step))
    }

    /// What the file rules cannot enforce in this run.
    pub fn limits(&self) -> Vec<Limit> {
        let mut found = Vec::new();
        if self.is_needed() {
            found.push(limits::protected_paths());
        }
        if let Some(file) = self.linked.first() {
            found.push(limits::hard_links(file));
        }
        found
    }

    /// One line for each missing path that is watched, and then the protected list.
    pub fn describe(&self, mount_points: &MountPoints) -> String {
        let mut text = String::new();
        for (path, state) in &self.known {
            if state.target.is_none() && !mount_points.resolve(path).exists {
                text += &format!("watched   {}\n", path.display());
            }
        }
        let Some(search) = self.search.as_ref().filter(|it| !it.roots.is_empty()) else {
            return text;
        };
        for root in &search.roots {
            if mount_points.will_be_directory(root) {
                let root = root.display();
                text += &format!("watched   {root}, for a new one of the names below\n");
            }
        }
        if search.protect_git {
            for (name, why) in IN_GIT_DIR {
                text += &format!("          .git/{name:23} {why}\n");
            }
        }
        for (name, why) in protected_list::entries(search.protect_git) {
            text += &format!("          {name:28} {why}\n");
        }
        text
    }
}

impl PathState {
    pub fn of(path: &Path) -> Self {
        let entry = path.symlink_metadata().ok();
        let target = match &entry {
            Some(link) if link.is_symlink() => path.metadata().ok(),
            entry => entry.clone(),
        };
        Self {
            entry: entry.map(FileVersion::of),
            target: target.map(FileVersion::of),
        }
    }
}

impl FileVersion {
    fn of(file: Metadata) -> Self {
        Self {
            device: file.dev(),
            inode: file.ino(),
            created: file.created().ok(),
            changed: file.is_file().then(|| ctime(&file)),
        }
    }
}

pub fn ctime(file: &Metadata) -> FileTime {
    (file.ctime(), file.ctime_nsec())
}
