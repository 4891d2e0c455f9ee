//! What the keeper must look after, since no mount that is made at the start can: a protected path that
//! is made during the run, or replaced from outside the jail.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use fence_core::receipt::{Limit, limits};

use super::followed::{Holdings, Protection};
use super::mount_points::MountPoints;
use super::requests::MountRequests;
use crate::git;
use crate::os::clock;
use crate::os::resolved_path::{ResolvedPath, location};
use crate::sandbox::search::protected_list::{self, IN_GIT_DIR};
use crate::sandbox::search::protected_paths::{Found, Kind, Search};

/// Each path in it has no symlink above its last name.
pub struct FileWatch {
    /// The jail's mount requests, without the restrictions that are being watched.
    pub exposure: MountRequests,
    /// The user's paths that only a mount of their own keeps from the job.
    pub paths: BTreeMap<PathBuf, Protection>,
    /// The missing paths that the job could make, but may not.
    pub reserved: BTreeSet<PathBuf>,
    /// What the policy makes read-only, be it there or not.
    pub ruled: BTreeSet<PathBuf>,
    /// What it hides, likewise.
    pub hidden: BTreeSet<PathBuf>,
    /// What it lists under `write`.
    pub opened: Vec<PathBuf>,
    /// The search for protected paths, to be run again at the end.
    pub search: Option<Search>,
    /// What the search found at the start.
    pub found: Found,
    pub holdings: Holdings,
    /// The files with a hard link that was not found.
    linked: Vec<PathBuf>,
    /// A time before any of this was read.
    pub planned: SystemTime,
}

impl FileWatch {
    pub fn new(exposure: MountRequests) -> Self {
        Self {
            exposure,
            paths: BTreeMap::new(),
            reserved: BTreeSet::new(),
            ruled: BTreeSet::new(),
            hidden: BTreeSet::new(),
            opened: Vec::new(),
            search: None,
            found: Found::default(),
            holdings: Holdings::default(),
            linked: Vec::new(),
            planned: clock::for_files(),
        }
    }

    /// Watches `path` and the symlinks on the way to it, where the job can write around them.
    pub fn add(&mut self, resolved: &ResolvedPath, protection: Protection) {
        for link in &resolved.links {
            match protection {
                Protection::InWorktree(_) | Protection::Own => {
                    self.add_real(link, protection.clone())
                }
                _ => self.add_real(link, Protection::Pointer),
            }
        }
        let path = &resolved.end;
        if matches!(protection, Protection::Ruled | Protection::Own) && self.is_in_writable(path) {
            self.ruled.insert(path.clone());
        }
        if resolved.exists {
            self.add_real(path, protection);
        } else if self.exposure.is_writable(path) {
            self.reserved.insert(path.clone());
        }
    }

    /// Watches a path that the policy hides. The job may make a missing one, which nothing executes.
    pub fn add_hidden(&mut self, path: &Path, resolved: &ResolvedPath) {
        self.hidden.insert(resolved.end.clone());
        if resolved.exists {
            self.paths.insert(resolved.end.clone(), Protection::Hidden);
        }
        if path.is_symlink() && resolved.end.is_file() {
            self.paths.insert(location(path), Protection::Hidden);
        }
    }

    pub fn add_real(&mut self, path: &Path, protection: Protection) {
        if self.is_in_writable(path) {
            let known = self.paths.entry(path.into()).or_insert(Protection::Own);
            *known = protection.max(known.clone());
        }
    }

    /// Watches a file with a hard link that was not found.
    pub fn add_linked(&mut self, file: &Path) {
        self.paths.entry(file.into()).or_insert(Protection::Ruled);
        self.linked.push(file.into());
    }

    /// Runs `search` and keeps it to run again at the end. Returns the paths to protect and watch.
    pub fn search(
        &mut self,
        search: Search,
        global_git: &git::Config,
        exposure: MountRequests,
    ) -> Vec<(PathBuf, Kind)> {
        self.found = search.run(global_git);
        self.search = Some(search);
        for path in &self.found.missing {
            let real = ResolvedPath::of(path).end;
            if exposure.is_writable(&real) {
                self.reserved.insert(real);
            }
        }
        self.exposure = exposure;
        self.found.paths.clone().into_iter().collect()
    }

    /// Notes that fence has itself made the mount points, so that none is taken for the job's work.
    pub fn note_made(&mut self) {
        if let Some(search) = &mut self.search {
            search.to_be_made.clear();
        }
        self.reserved.retain(|path| !path.exists());
    }

    /// Whether there is anything to look after.
    pub fn is_needed(&self) -> bool {
        self.has_rules() || !self.paths.is_empty()
    }

    fn has_rules(&self) -> bool {
        self.search.is_some() || self.needs_store() || !self.hidden.is_empty()
    }

    /// Whether the job could do anything that must be undone.
    pub fn needs_store(&self) -> bool {
        let has_roots = self.search.as_ref().is_some_and(|it| !it.roots.is_empty());
        let is_restored = |it: &Protection| !matches!(it, Protection::Own | Protection::Hidden);
        has_roots || !self.reserved.is_empty() || self.paths.values().any(is_restored)
    }

    /// Whether the job could change what `resolved` leads to, but for the restrictions that are being
    /// watched.
    pub fn exposes(&self, resolved: &ResolvedPath) -> bool {
        let mut steps = resolved.links.iter().chain([&resolved.end]);
        steps.any(|step| self.exposure.is_writable(step))
    }

    fn is_in_writable(&self, path: &Path) -> bool {
        let mut both = path.ancestors().take(2);
        both.any(|it| self.exposure.is_writable(it))
    }

    /// What the file rules cannot enforce in this run.
    pub fn limits(&self) -> Vec<Limit> {
        let mut found = Vec::new();
        if self.has_rules() {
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
        for path in &self.reserved {
            if !mount_points.resolve(path).exists {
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
