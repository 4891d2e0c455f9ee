//! What the copy of a protected path has, and how big it is.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use crate::sandbox::search::protected_list::PACKAGES;
use crate::sandbox::search::walk::Walk;

/// The most that one start copies. A path that would take more is only read-only.
const BUDGET: Size = Size {
    entries: 5_000,
    bytes: 64 << 20,
};

/// What a copy of a path would take.
pub struct Survey {
    pub size: Size,
    /// The repositories and packages in it, which stay as they are.
    pub bulk: Vec<PathBuf>,
    pub links: Vec<PathBuf>,
}

#[derive(Clone, Copy, Default)]
pub struct Size {
    pub entries: usize,
    pub bytes: u64,
}

impl Survey {
    /// `None` if `path` is too big to copy, or cannot be read.
    pub fn of(path: &Path, left_out: &BTreeSet<PathBuf>) -> Option<Self> {
        let file = path.symlink_metadata().ok()?;
        let mut survey = Self {
            size: Size {
                entries: 1,
                bytes: if file.is_file() { file.len() } else { 0 },
            },
            bulk: Vec::new(),
            links: Vec::new(),
        };
        if !file.is_dir() {
            return ((file.is_file() || file.is_symlink()) && survey.size.fits()).then_some(survey);
        }
        let mut walk = Walk::whole(path);
        while let Some((directory, entries)) = walk.next_directory() {
            let is_copied = |name: &OsStr| !is_left_out(path, &directory.join(name), left_out);
            for entry in &entries {
                let inner = || directory.join(&entry.name);
                if !is_copied(&entry.name) {
                    let is_new = is_bulk(&entry.name) && !left_out.contains(&inner());
                    survey.bulk.extend(is_new.then(inner));
                    continue;
                }
                survey.size.entries += 1;
                if entry.kind.is_symlink() {
                    survey.links.push(inner());
                } else if entry.kind.is_file() {
                    survey.size.bytes += inner().symlink_metadata().map_or(0, |it| it.len());
                }
            }
            if !survey.size.fits() {
                return None;
            }
            walk.descend(&directory, &entries, is_copied);
        }
        (!walk.incomplete && walk.locked.is_empty()).then_some(survey)
    }
}

impl Size {
    pub fn fits(self) -> bool {
        self.entries <= BUDGET.entries && self.bytes <= BUDGET.bytes
    }
}

/// Whether the copy of `top` lacks `path`, which is in it.
pub fn is_left_out(top: &Path, path: &Path, left_out: &BTreeSet<PathBuf>) -> bool {
    // git never runs these, and each repository has a dozen.
    let is_sample = || {
        path.extension() == Some("sample".as_ref())
            && path.parent() == Some(top)
            && top.ends_with("hooks")
            && top.with_file_name("HEAD").is_file()
    };
    path != top && (path.file_name().is_some_and(is_bulk) || left_out.contains(path) || is_sample())
}

fn is_bulk(name: &OsStr) -> bool {
    name == ".git" || name == PACKAGES
}
