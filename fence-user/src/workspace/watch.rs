//! Detects what mounts cannot prevent: a protected path that is created during the run, or replaced
//! from outside the jail.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::time::{ClockId, clock_gettime};

use super::plan::MountRequests;
use super::protected_paths::{GIT_NAMES, IN_GIT_DIR, INSIDE_BUDGET, NAMES, Search};
use super::walk::Walk;
use crate::os::resolved_path::{ResolvedPath, location};
use fence_core::printable::shown;
use fence_core::receipt::Limit;

/// How many entries are searched under each writable path before the command starts.
pub const START_BUDGET: usize = 300_000;
/// The same after the command ends. It is larger, since a job could create many files to push a
/// protected path beyond the limit.
const END_BUDGET: usize = 10 * START_BUDGET;

/// Seconds and nanoseconds, as in a file's times.
type FileTime = (i64, i64);

/// Differs if a file has been modified, or replaced by another of the same name.
#[derive(PartialEq)]
struct FileVersion {
    identity: (u64, u64, Option<SystemTime>),
    /// The ctime of a regular file. `None` for a directory, whose mount protects its content.
    changed: Option<FileTime>,
}

/// The protected paths that appeared or changed during a run.
#[derive(Default, serde::Serialize, serde::Deserialize)]
pub struct ChangedPaths {
    pub paths: Vec<std::ffi::OsString>,
    /// Set if the search was incomplete, so that some paths may have been missed.
    pub unfinished: Option<Limit>,
}

pub struct FileWatch {
    /// The jail's mount requests, without the restrictions that are being watched.
    exposure: MountRequests,
    /// For each watched path, the state of the path itself and of its symlink target.
    known: BTreeMap<PathBuf, [Option<FileVersion>; 2]>,
    search: Option<Search>,
    unfinished: Vec<PathBuf>,
    linked: Vec<PathBuf>,
    started: FileTime,
    /// Printed to standard error at the start.
    pub notices: Vec<String>,
}

impl FileWatch {
    pub(super) fn new(exposure: MountRequests) -> Self {
        let now = clock_gettime(ClockId::RealtimeCoarse);
        Self {
            exposure,
            known: BTreeMap::new(),
            search: None,
            unfinished: Vec::new(),
            linked: Vec::new(),
            started: (now.tv_sec, now.tv_nsec),
            notices: Vec::new(),
        }
    }

    /// Watches `path`, if only its own mount keeps the job from changing it.
    pub(super) fn add(&mut self, path: &Path) {
        if self.is_exposed(path) {
            self.known.insert(path.into(), versions(path));
        }
    }

    /// Watches a file with a hard link that was not found.
    pub(super) fn add_linked(&mut self, file: &Path) {
        self.known.insert(file.into(), versions(file));
        self.linked.push(file.into());
    }

    /// Runs `search` and keeps it to run again at the end. Returns the paths to protect.
    pub(super) fn search(&mut self, search: Search, exposure: MountRequests) -> Vec<PathBuf> {
        let found = search.run(START_BUDGET);
        (self.exposure, self.search) = (exposure, Some(search));
        found.paths.iter().for_each(|path| self.add(path));
        self.unfinished = found.unfinished;
        found.paths.into_iter().collect()
    }

    pub(super) fn is_exposed(&self, path: &Path) -> bool {
        let resolved = ResolvedPath::of(path);
        let mut steps = resolved.links.iter().chain([&resolved.end]);
        steps.any(|step| self.exposure.is_writable(step))
    }

    /// What the file rules cannot enforce in this run.
    pub fn limits(&self) -> Vec<Limit> {
        let mut limits = Vec::new();
        if self.search.is_some() || !self.known.is_empty() {
            limits.push(Limit::new(
                "protected_paths",
                "A protected path that did not exist at the start, or was replaced from outside, could be written. That is flagged when the run ends, and not if fence is killed.",
            ));
        }
        limits.extend(self.unfinished.first().map(|directory| Limit::new(
            "search_bounded",
            format!("{} was too big to search to the end. Protected paths in its deepest directories could be written, which is flagged when the run ends.", shown(directory)),
        )));
        limits.extend(self.linked.first().map(|file| Limit::new(
            "hard_links",
            format!("A protected or hidden file, {}, has another name that was not found, and that the job could use.", shown(file)),
        )));
        limits
    }

    /// Returns what changed. Call it after the job's last process has exited.
    pub fn finish(&self) -> ChangedPaths {
        let mut changed = ChangedPaths::default();
        for (path, before) in &self.known {
            if versions(path) != *before {
                changed.paths.push(path.into());
            }
        }
        let Some(search) = &self.search else {
            return changed;
        };
        let found = search.run(END_BUDGET);
        let is_new = |path: &&PathBuf| !self.known.contains_key(*path) && self.is_exposed(path);
        for path in found.paths.iter().filter(is_new) {
            let was_unseen = self.unfinished.iter().any(|root| path.starts_with(root));
            // For a symlink inside a new protected directory, report only the directory.
            let is_inside = path.ancestors().skip(1).any(|above| {
                found.paths.contains(above) && !self.known.contains_key(above) && !was_unseen
            });
            if !is_inside && (!was_unseen || self.has_changed(path)) {
                changed.paths.push(location(path).into());
            }
        }
        if let Some(directory) = found.unfinished.first() {
            let text = format!(
                "{} was too big to search to the end after the run, so a protected path may have appeared in it unseen.",
                shown(directory)
            );
            changed.unfinished = Some(Limit::new("search_unfinished", text));
        }
        changed
    }

    /// Whether `path`, or anything in it, has changed since the start.
    fn has_changed(&self, path: &Path) -> bool {
        let is_recent = |path: &Path| {
            let mut files = [path.symlink_metadata(), path.metadata()]
                .into_iter()
                .flatten();
            files.any(|file| changed(&file) >= self.started)
        };
        let mut recent = is_recent(path);
        Walk::new(path, INSIDE_BUDGET)
            .each(|directory, entry| recent |= is_recent(&directory.join(&entry.name)));
        recent
    }
}

fn versions(path: &Path) -> [Option<FileVersion>; 2] {
    [path.symlink_metadata(), path.metadata()].map(|file| {
        file.ok().map(|file| FileVersion {
            identity: (file.dev(), file.ino(), file.created().ok()),
            changed: file.is_file().then(|| changed(&file)),
        })
    })
}

fn changed(file: &Metadata) -> FileTime {
    (file.ctime(), file.ctime_nsec())
}

/// The lines printed after those of the mount plan.
impl fmt::Display for FileWatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (path, _) in self
            .known
            .iter()
            .filter(|(_, versions)| versions[1].is_none())
        {
            writeln!(f, "watched   {}", path.display())?;
        }
        if let Some(search) = &self.search {
            let of_git = (IN_GIT_DIR.iter().map(|name| format!(".git/{name}")))
                .chain(GIT_NAMES.map(String::from))
                .filter(|_| search.protect_git);
            let names: Vec<_> = of_git.chain(NAMES.map(String::from)).collect();
            for root in search.roots.iter().filter(|root| root.is_dir()) {
                writeln!(
                    f,
                    "watched   {}, for a new one of the names below",
                    root.display()
                )?;
            }
            for row in names.chunks(5).filter(|_| !search.roots.is_empty()) {
                writeln!(f, "          {}", row.join(" "))?;
            }
        }
        self.notices
            .iter()
            .try_for_each(|notice| writeln!(f, "note      {notice}"))
    }
}
