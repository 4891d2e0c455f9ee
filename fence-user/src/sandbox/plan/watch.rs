//! Detects what mounts cannot prevent: a protected path that is created during the run, or replaced
//! from outside the jail.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use fence_core::receipt::limits::{self, Limit, Unsearched};
use rustix::time::{ClockId, clock_gettime};

use super::requests::MountRequests;
use crate::os::resolved_path::{ResolvedPath, location};
use crate::sandbox::search::dotenv;
use crate::sandbox::search::protected_list::{self, IN_GIT_DIR};
use crate::sandbox::search::protected_paths::{Found, INSIDE_BUDGET, Kind, Search};
use crate::sandbox::search::walk::Walk;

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

/// What has become of a protected path since the start.
pub enum Change {
    /// It did not exist. The path has no symlink above it.
    Appeared(PathBuf, Kind),
    /// It existed, and has been replaced or changed.
    Altered(PathBuf),
    /// A `.env` has these new lines that execute.
    Dotenv(PathBuf, dotenv::Lines),
}

pub struct FileWatch {
    /// The jail's mount requests, without the restrictions that are being watched.
    exposure: MountRequests,
    /// For each watched path, the state of the path itself and of its symlink target.
    known: BTreeMap<PathBuf, [Option<FileVersion>; 2]>,
    search: Option<Search>,
    /// What the search found at the start.
    found: Found,
    /// The watched symlinks whose target may change.
    relocated: BTreeSet<PathBuf>,
    linked: Vec<PathBuf>,
    started: FileTime,
    /// Printed to standard error at the start.
    pub notices: Vec<String>,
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
            notices: Vec::new(),
        }
    }

    /// Watches `path`, if only its own mount keeps the job from changing it.
    pub fn add(&mut self, path: &Path) {
        self.add_resolved(path, &ResolvedPath::of(path));
    }

    pub fn add_resolved(&mut self, path: &Path, resolved: &ResolvedPath) {
        if self.exposes(resolved) {
            self.known.insert(path.into(), versions(path));
        }
    }

    /// Watches a file with a hard link that was not found.
    pub fn add_linked(&mut self, file: &Path) {
        self.known.insert(file.into(), versions(file));
        self.linked.push(file.into());
    }

    /// Runs `search` and keeps it to run again at the end. Returns the paths to protect and watch.
    pub fn search(&mut self, search: Search, exposure: MountRequests) -> Vec<PathBuf> {
        let found = search.run(START_BUDGET);
        (self.exposure, self.search) = (exposure, Some(search));
        self.found = found;
        self.found.paths.keys().cloned().collect()
    }

    /// Whether there is anything to check when the run ends.
    pub fn is_needed(&self) -> bool {
        self.search.is_some() || !self.known.is_empty()
    }

    pub fn exposure(&self) -> &MountRequests {
        &self.exposure
    }

    pub fn searched(&self) -> Option<&Search> {
        self.search.as_ref()
    }

    /// What the search found at the start.
    pub fn found(&self) -> &Found {
        &self.found
    }

    /// Notes that fence has itself replaced `config` with a symlink.
    pub fn note_relocated(&mut self, config: PathBuf) {
        self.known.insert(config.clone(), versions(&config));
        self.relocated.insert(config);
    }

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
        if let Some(directory) = self.found.unfinished.first() {
            found.push(limits::search_bounded(directory));
        }
        if let Some(file) = self.linked.first() {
            found.push(limits::hard_links(file));
        }
        found
    }

    /// Returns what has changed, and a limit if the search could not finish. Call it after the job's
    /// last process has exited.
    pub fn changes(&self) -> (Vec<Change>, Option<Limit>) {
        let mut changes = Vec::new();
        for (path, [link, target]) in &self.known {
            let [new_link, new_target] = versions(path);
            changes.extend(match (link, target) {
                (None, _) => new_link.map(|_| Change::Appeared(location(path), Kind::Referenced)),
                _ if *link != new_link => Some(Change::Altered(path.into())),
                _ if *target == new_target || self.relocated.contains(path) => None,
                (_, None) => Some(Change::Appeared(
                    ResolvedPath::of(path).end,
                    Kind::Referenced,
                )),
                _ => Some(Change::Altered(path.into())),
            });
        }
        let Some(search) = &self.search else {
            return (changes, None);
        };
        let found = search.run(END_BUDGET);
        let is_known =
            |path: &Path| self.known.contains_key(path) || self.known.contains_key(&location(path));
        for (path, kind) in &found.paths {
            // For a symlink inside a new protected directory, report only the directory.
            let is_inside = || {
                (path.ancestors().skip(1))
                    .any(|above| found.paths.contains_key(above) && !is_known(above))
            };
            if is_known(path) || !self.is_exposed(path) || *kind == Kind::Referenced && is_inside()
            {
                continue;
            }
            let was_unseen = self
                .found
                .unfinished
                .iter()
                .any(|root| path.starts_with(root));
            if !was_unseen || self.is_new_file(path) {
                changes.push(Change::Appeared(location(path), kind.clone()));
            } else if self.has_changed(path) {
                changes.push(Change::Altered(location(path)));
            }
        }
        // A new worktree may have a copy of the project's own.
        let old = dotenv::Lines::from_iter(self.found.dotenvs.values().flatten().cloned());
        for (file, lines) in &found.dotenvs {
            let new = lines - &old;
            let was_seen = !self
                .found
                .unfinished
                .iter()
                .any(|root| file.starts_with(root));
            // Behind a link of the user's, only the target can have changed.
            let is_old_link = (file.symlink_metadata())
                .is_ok_and(|link| link.is_symlink() && changed(&link) < self.started);
            let is_exposed = match fs::read_link(file) {
                Ok(target) if is_old_link => self.is_exposed(&file.with_file_name("").join(target)),
                _ => self.is_exposed(file),
            };
            if !new.is_empty() && is_exposed && (was_seen || self.has_changed(file)) {
                changes.push(Change::Dotenv(location(file), new));
            }
        }
        let too_big = found.unfinished.first();
        let unfinished =
            too_big.map(|directory| limits::search_unfinished(Unsearched::TooBig(directory)));
        (changes, unfinished)
    }

    /// Whether `path` was created after the start, as far as its filesystem tells.
    fn is_new_file(&self, path: &Path) -> bool {
        let started =
            SystemTime::UNIX_EPOCH + Duration::new(self.started.0 as u64, self.started.1 as u32);
        let created = path.symlink_metadata().and_then(|file| file.created());
        created.is_ok_and(|created| created > started)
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
    let own = path.symlink_metadata().ok();
    let target = match &own {
        Some(link) if link.is_symlink() => path.metadata().ok(),
        own => own.clone(),
    };
    [own, target].map(|file| {
        file.map(|file| FileVersion {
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
            let of_git = (IN_GIT_DIR.iter().filter(|_| search.protect_git))
                .map(|(name, why)| (format!(".git/{name}"), why));
            let others = protected_list::entries(search.protect_git)
                .map(|(name, why)| (name.to_string(), why));
            for root in search.roots.iter().filter(|root| root.is_dir()) {
                writeln!(
                    f,
                    "watched   {}, for a new one of the names below",
                    root.display()
                )?;
            }
            for (name, why) in of_git.chain(others).filter(|_| !search.roots.is_empty()) {
                writeln!(f, "          {name:28} {why}")?;
            }
        }
        self.notices
            .iter()
            .try_for_each(|notice| writeln!(f, "note      {notice}"))
    }
}
