//! Credentials that were not in the user's files at the start: those that the user saves during the run,
//! and those that an earlier job saved in the project's own caches.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use fence_core::credentials::{Format, Reach};
use fence_core::policy::Context;

use super::findings::MAX_COPY;
use crate::os::directory::Directory;
use crate::sandbox::plan::requests::{By, MountRequest, MountRequests};

pub struct LaterCredentials {
    /// The real paths where a credential may be saved. Without a format, all of the file is one.
    pub(super) places: BTreeMap<PathBuf, Option<Format>>,
    pub(super) reach: Reach,
}

/// What the job may read of a file.
enum Readable {
    All(String),
    Part(String),
    Nothing,
}

impl LaterCredentials {
    /// The places where the user has no file yet.
    pub fn missing(&self) -> Vec<&Path> {
        let places = self.places.keys().map(PathBuf::as_path);
        places.filter(|path| !path.exists()).collect()
    }

    /// Adds the requests, and returns the directories in which the job must see no new entry.
    pub fn guard(
        &self,
        requests: &mut MountRequests,
        version_in_caches: impl Fn(&Path) -> Option<PathBuf>,
        context: &Context,
    ) -> BTreeSet<PathBuf> {
        let mut directories = BTreeSet::new();
        for (path, format) in &self.places {
            if requests.is_hidden_by_policy(path) || requests.text_at(path).is_some() {
                continue;
            }
            if let Some(own) = version_in_caches(path) {
                match self.readable(&own, *format, context) {
                    // With no mount on it, the file stays writable.
                    Readable::All(_) => {}
                    less => requests.add(path, less.into_request()),
                }
            } else if !path.exists() {
                if let Some(nearest) = path.ancestors().find(|it| it.is_dir()) {
                    directories.insert(nearest.into());
                }
            } else if path.is_file() && requests.is_hosts_read_only(path) {
                requests.add(path, self.readable(path, *format, context).into_request());
            }
        }
        directories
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

impl Readable {
    fn into_request(self) -> MountRequest {
        match self {
            Self::All(text) | Self::Part(text) => MountRequest::Text(text),
            Self::Nothing => MountRequest::Hidden(By::Policy),
        }
    }
}
