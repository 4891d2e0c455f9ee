//! Finds where the user's tools keep their files: the home, the XDG directories and the caches.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use fence_core::policy::Context;

use crate::os::resolved_path::{can_change, real_path};
use crate::sandbox::agents::spec::{self, HomeTable, Spec};

/// Each entry takes a mount, so in a home with more, only the directories get one.
const MAX_PLAIN_ENTRIES: usize = 2_000;

/// All are real paths, and only the home need exist.
#[derive(Default)]
pub struct Places {
    /// `None` if it is `/`, or not the user's to change.
    pub home: Option<PathBuf>,
    /// The entries of the home that stay the user's own: those with no dot, and a repository.
    pub plain: Vec<PathBuf>,
    /// The dot-directories that are symlinks, each with its target.
    pub links: Vec<(PathBuf, PathBuf)>,
    pub config: Option<PathBuf>,
    pub data: Option<PathBuf>,
    pub caches: Vec<Cache>,
}

pub struct Cache {
    pub real: PathBuf,
    pub spec: Spec,
}

impl Places {
    pub fn find(table: &HomeTable, context: &Context) -> Result<Self> {
        let mut places = Self {
            config: table.config.path.resolve(context),
            data: table.data.path.resolve(context),
            ..Self::default()
        };
        for spec in spec::caches()? {
            if let Some(real) = spec.path.resolve(context) {
                places.caches.push(Cache { real, spec });
            }
        }
        if let Some(home) = context.home.as_deref().and_then(real_path)
            && home.parent().is_some()
            && can_change(&home)
            && let Ok(entries) = fs::read_dir(&home)
        {
            places.sort_entries(entries.flatten());
            places.home = Some(home);
        }
        Ok(places)
    }

    /// The directories that the job must be able to write in.
    pub fn all(&self) -> impl Iterator<Item = &PathBuf> {
        let targets = self.links.iter().map(|(_, target)| target);
        let caches = self.caches.iter().map(|cache| &cache.real);
        let bases = [&self.home, &self.config, &self.data].into_iter().flatten();
        bases.chain(targets).chain(caches)
    }

    /// The path `inside` the home, where a dot-directory may be a symlink.
    pub fn in_home(&self, inside: &Path) -> Option<PathBuf> {
        let path = self.home.as_ref()?.join(inside);
        let through = |(link, target): &(PathBuf, PathBuf)| {
            let rest = path.strip_prefix(link).ok()?;
            Some(target.iter().chain(rest).collect())
        };
        Some(self.links.iter().find_map(through).unwrap_or(path))
    }

    fn sort_entries(&mut self, entries: impl Iterator<Item = fs::DirEntry>) {
        let mut files = Vec::new();
        for entry in entries {
            let path = entry.path();
            let Ok(kind) = entry.file_type() else {
                continue;
            };
            if is_plain(&path) && kind.is_dir() {
                self.plain.push(path);
            } else if is_plain(&path) && !kind.is_symlink() {
                files.push(path);
            } else if !is_plain(&path)
                && kind.is_symlink()
                && let Some(target) = real_path(&path).filter(|it| it.is_dir() && can_change(it))
            {
                self.links.push((path, target));
            }
        }
        if self.plain.len() + files.len() <= MAX_PLAIN_ENTRIES {
            self.plain.extend(files);
        }
    }
}

/// Whether an entry of the home is for the user's own files, and not a tool's.
pub fn is_plain(entry: &Path) -> bool {
    let name = entry.file_name().unwrap_or_default();
    !name.as_bytes().starts_with(b".") || name == ".git"
}
