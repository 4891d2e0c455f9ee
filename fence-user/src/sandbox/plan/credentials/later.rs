//! Credentials that were not in the user's files at the start: those that the user saves during the run,
//! and those that an earlier job saved in the project's own version of the home.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use fence_core::credentials::{Format, Reach};
use fence_core::policy::Context;

use super::findings::MAX_COPY;
use super::wildcard::{matches, usual_name};
use crate::os::directory::Directory;
use crate::os::path_cache::PathCache;
use crate::os::path_map;
use crate::os::resolved_path::ResolvedPath;
use crate::sandbox::plan::requests::{By, MountRequest, MountRequests};

pub struct LaterCredentials {
    /// The real paths where a credential may be saved. Without a format, all of the file is one.
    places: BTreeMap<PathBuf, Option<Format>>,
    reach: Reach,
    /// The directories in which the job must see no new entry.
    unchanging: BTreeSet<PathBuf>,
}

/// What the job may read of a file.
enum Readable {
    All(String),
    Part(String),
    Nothing,
}

impl LaterCredentials {
    pub(super) fn new(places: BTreeMap<PathBuf, Option<Format>>, reach: Reach) -> Self {
        Self {
            places,
            reach,
            unchanging: BTreeSet::new(),
        }
    }

    /// Has the job see each of the user's files as it is now. Where one is missing, its directory
    /// becomes [`Self::unchanging`].
    pub fn guard(&mut self, requests: &mut MountRequests, context: &Context) {
        let paths = PathCache::default();
        for (path, format) in &self.places {
            if is_concealed(requests, path) {
                continue;
            }
            let made = &requests.mount_points;
            let will_exist = |it: &Path| paths.exists(it) || made.will_be_made(it);
            if !will_exist(path) {
                let is_directory = |it: &&Path| {
                    will_exist(it) && (self.unchanging.contains(*it) || made.will_be_directory(it))
                };
                if let Some(nearest) = path.ancestors().skip(1).find(is_directory) {
                    self.unchanging.insert(nearest.into());
                }
            } else if path.is_file() && requests.is_hosts_read_only(path) {
                requests.add(path, self.readable(path, *format, context).into_request());
            }
        }
    }

    /// The places in `project` where a credential may yet be saved, as in a repository of dotfiles. The job
    /// must see the new entries of a directory there, so each has to be hidden when the user makes it.
    pub fn missing_in<'a>(&'a self, project: &'a Path) -> impl Iterator<Item = PathBuf> {
        let inside = path_map::below(&self.places, project).map(|(path, _)| usual_name(path));
        inside.filter(|path| !path.exists())
    }

    pub fn unchanging(&self) -> impl Iterator<Item = &Path> {
        self.unchanging.iter().map(PathBuf::as_path)
    }

    /// Conceals the logins of earlier jobs. `version_of` says where those would have saved a path.
    pub fn guard_earlier_jobs(
        &self,
        requests: &mut MountRequests,
        version_of: impl Fn(&Path) -> Option<PathBuf>,
        context: &Context,
    ) {
        let paths = PathCache::default();
        for (pattern, format) in &self.places {
            let own =
                version_of(pattern).filter(|it| it.parent().is_some_and(|it| paths.exists(it)));
            for own in own.iter().flat_map(|it| matches(it)) {
                let Ok(file) = own.symlink_metadata() else {
                    continue;
                };
                let path = pattern.with_file_name(own.file_name().unwrap_or_default());
                if requests.overlay_of(&path).is_none() || !ResolvedPath::of(&own).links.is_empty()
                {
                    continue;
                }
                if file.is_dir() && format.is_none() && !context.cwd.starts_with(&path) {
                    requests.add(&path, MountRequest::Hidden(By::Policy));
                    requests.add(path, MountRequest::EmptyToWrite);
                } else if file.is_file() {
                    match self.readable(&own, *format, context) {
                        // With no mount on it, the file stays writable.
                        Readable::All(_) => {}
                        less => requests.add(path, less.into_request()),
                    }
                }
            }
        }
    }

    fn readable(&self, file: &Path, format: Option<Format>, context: &Context) -> Readable {
        let read = || {
            let (directory, name) = Directory::around(file).ok()?;
            let bytes = directory
                .read(name)
                .ok()
                .filter(|it| it.len() <= MAX_COPY)?;
            match format?.sift(file, &bytes, &self.reach, context)?.text {
                Some(left) => Some(Readable::Part(left)),
                None => String::from_utf8(bytes).ok().map(Readable::All),
            }
        };
        read().unwrap_or(Readable::Nothing)
    }
}

fn is_concealed(requests: &MountRequests, path: &Path) -> bool {
    requests.is_hidden_by_policy(path) || requests.text_at(path).is_some()
}

impl Readable {
    fn into_request(self) -> MountRequest {
        match self {
            Self::All(text) | Self::Part(text) => MountRequest::Text(text),
            Self::Nothing => MountRequest::Hidden(By::Policy),
        }
    }
}
