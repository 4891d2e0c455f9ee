//! Remembers where paths lead, for a caller that asks about hundreds of them. Most of those are missing,
//! below a few directories, so this spares most of the system calls.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::resolved_path::ResolvedPath;

/// It sees no later change to a path that it has looked up, so keep it for one pass only.
#[derive(Default)]
pub struct PathCache(RefCell<HashMap<OsString, PathEnd>>);

/// The fields of the same names in [`ResolvedPath`].
#[derive(Clone, Debug, PartialEq)]
pub struct PathEnd {
    pub end: PathBuf,
    pub exists: bool,
}

impl PathCache {
    pub fn resolve(&self, path: &Path) -> PathEnd {
        if let Some(known) = self.0.borrow().get(path.as_os_str()) {
            return known.clone();
        }
        let found = self.look_up(path);
        self.0.borrow_mut().insert(path.into(), found.clone());
        found
    }

    pub fn exists(&self, path: &Path) -> bool {
        self.resolve(path).exists
    }

    /// `None` if the path is missing.
    pub fn real_path(&self, path: &Path) -> Option<PathBuf> {
        let PathEnd { end, exists } = self.resolve(path);
        exists.then_some(end)
    }

    fn look_up(&self, path: &Path) -> PathEnd {
        let parent = path.parent().filter(|parent| parent.is_absolute());
        let (Some(parent), Some(name)) = (parent, path.file_name()) else {
            return ResolvedPath::of(path).into();
        };
        let above = self.resolve(parent);
        let end = above.end.join(name);
        if !above.exists {
            return PathEnd { end, exists: false };
        }
        match end.symlink_metadata() {
            Ok(file) if file.is_symlink() => ResolvedPath::of(&end).into(),
            file => PathEnd {
                end,
                exists: file.is_ok(),
            },
        }
    }
}

impl From<ResolvedPath> for PathEnd {
    fn from(resolved: ResolvedPath) -> Self {
        Self {
            end: resolved.end,
            exists: resolved.exists,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn it_agrees_with_a_fresh_lookup_on_every_short_path() {
        let temporary = tempfile::tempdir().unwrap();
        let root = temporary.path();
        fs::create_dir_all(root.join("directory/directory")).unwrap();
        for directory in [root, &root.join("directory")] {
            fs::write(directory.join("file"), "").unwrap();
            symlink("directory", directory.join("link")).unwrap();
            symlink("missing/below", directory.join("dangling")).unwrap();
        }

        let names = ["directory", "file", "link", "dangling", "missing", ".."];
        let cache = PathCache::default();
        let mut paths = vec![root.to_owned()];
        for _ in 0..3 {
            paths = Vec::from_iter(paths.iter().flat_map(|it| names.map(|name| it.join(name))));
            for path in &paths {
                let fresh = PathEnd::from(ResolvedPath::of(path));
                assert_eq!(cache.resolve(path), fresh, "{}", path.display());
            }
        }
    }
}
