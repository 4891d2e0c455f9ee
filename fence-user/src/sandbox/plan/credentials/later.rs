//! Credentials that were not in the user's files at the start: those that the user saves during the run,
//! and those that an earlier job saved in the project's own caches.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use fence_core::credentials::{Format, Reach};
use fence_core::policy::Context;

use super::findings::MAX_COPY;
use crate::os::directory::Directory;
use crate::sandbox::plan::requests::{By, MountRequest, MountRequests};

pub struct Later {
    /// The real paths where a credential may be saved. Without a format, all of the file is one.
    pub(super) places: BTreeMap<PathBuf, Option<Format>>,
    pub(super) reach: Reach,
}

impl Later {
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
                // One that keeps all its text stays writable.
                let (request, is_whole) = self.job_version(&own, *format, context);
                if !is_whole {
                    requests.add(path, request);
                }
            } else if !path.exists() {
                directories.extend(path.ancestors().find(|it| it.is_dir()).map(PathBuf::from));
            } else if path.is_file() && requests.is_hosts_read_only(path) {
                requests.add(path, self.job_version(path, *format, context).0);
            }
        }
        directories
    }

    /// What the job gets of `file` as it is now, and whether that is all of it.
    fn job_version(
        &self,
        file: &Path,
        format: Option<Format>,
        context: &Context,
    ) -> (MountRequest, bool) {
        let read = || {
            let (directory, name) = Directory::around(file).ok()?;
            let bytes = directory
                .read(name)
                .ok()
                .filter(|it| it.len() <= MAX_COPY)?;
            let left = format?.sift(file, &bytes, &self.reach, context)?.text;
            let is_whole = left.is_none();
            Some((
                MountRequest::Text(left.or(String::from_utf8(bytes).ok())?),
                is_whole,
            ))
        };
        read().unwrap_or((MountRequest::Hidden(By::Policy), false))
    }
}
