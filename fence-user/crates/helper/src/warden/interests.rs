//! What the keeper has asked to be told of.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

use anyhow::{Result, ensure};
use fence_sys::fanotify::FileId;
use fence_wire::warden::{Actor, Cover};

use super::directories::Place;

/// What all names and watches together may take, in bytes.
const MAX_BYTES: usize = 256 << 20;
/// What one of them is taken to need besides its text.
const OVERHEAD_BYTES: usize = 512;

#[derive(Default)]
pub struct Interests {
    /// By their last component.
    names: HashMap<OsString, Vec<Name>>,
    /// Bytes compare faster than paths, and keep those below one directory together just as well.
    watches: BTreeMap<OsString, Watched>,
    /// The user's file at each watched path. A hard link or a rename does not change its id.
    files: HashMap<FileId, PathBuf>,
    bytes: usize,
}

#[derive(PartialEq)]
struct Name {
    ending: PathBuf,
    reach: Reach,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    Itself,
    Tree,
}

pub struct Watched {
    pub cover: Option<Cover>,
    /// Whether its directory could not be marked, so that no event tells of it.
    pub is_blind: bool,
    /// Who last made it, if that was during the run.
    pub maker: Option<Actor>,
    /// `None` if nothing is there, or what the job has made.
    file: Option<FileId>,
}

impl Interests {
    pub fn add_name(&mut self, ending: PathBuf, reach: Reach) -> Result<()> {
        let last = ending.file_name().unwrap_or_default().to_owned();
        let size = OVERHEAD_BYTES + ending.as_os_str().len();
        let name = Name { ending, reach };
        if !self.names.get(&last).is_some_and(|it| it.contains(&name)) {
            self.reserve(size)?;
            self.names.entry(last).or_default().push(name);
        }
        Ok(())
    }

    pub fn add_watch(&mut self, path: &Path, cover: Option<Cover>) -> Result<()> {
        let watched = Watched {
            cover,
            is_blind: false,
            maker: None,
            file: None,
        };
        self.forget(path);
        self.reserve(watched.size(path))?;
        self.watches.insert(path.into(), watched);
        Ok(())
    }

    pub fn forget(&mut self, path: &Path) {
        self.set_file(path, None);
        if let Some(watched) = self.watches.remove(path.as_os_str()) {
            self.bytes -= watched.size(path);
        }
    }

    pub fn wants(&self, place: &Place, by: Actor) -> bool {
        self.is_listed(place)
            || self.at(&place.path).is_some()
            || self
                .above(&place.path)
                .any(|watched| by == Actor::Job || watched.wants_inside())
    }

    pub fn at(&self, path: &Path) -> Option<&Watched> {
        self.watches.get(path.as_os_str())
    }

    /// The watches of `path` and of the directories that it is in.
    pub fn above(&self, path: &Path) -> impl Iterator<Item = &Watched> {
        path.ancestors().filter_map(|above| self.at(above))
    }

    /// The watched paths inside `directory`.
    pub fn below(&self, directory: &Path) -> Vec<PathBuf> {
        let prefix = directory.join("").into_os_string();
        let later = self.watches.range(prefix.clone()..).map(|(path, _)| path);
        later
            .take_while(|path| {
                path.as_encoded_bytes()
                    .starts_with(prefix.as_encoded_bytes())
            })
            .map(PathBuf::from)
            .collect()
    }

    pub fn blind(&self) -> Vec<PathBuf> {
        let blind = self.watches.iter().filter(|(_, watched)| watched.is_blind);
        blind.map(|(path, _)| path.into()).collect()
    }

    pub fn set_blind(&mut self, path: &Path) {
        if let Some(watched) = self.watches.get_mut(path.as_os_str()) {
            watched.is_blind = true;
        }
    }

    /// The watched path at which the user has the file `id`.
    pub fn path_of(&self, id: &FileId) -> Option<&Path> {
        self.files.get(id).map(PathBuf::as_path)
    }

    pub fn set_made(&mut self, path: &Path, id: Option<&FileId>, by: Actor) {
        if let Some(watched) = self.watches.get_mut(path.as_os_str()) {
            watched.maker = Some(by);
            self.set_file(path, id.filter(|_| by == Actor::Outside).cloned());
        }
    }

    pub fn set_file(&mut self, path: &Path, id: Option<FileId>) {
        let Some(watched) = self.watches.get_mut(path.as_os_str()) else {
            return;
        };
        if let Some(old) = std::mem::replace(&mut watched.file, id.clone())
            && self.files.get(&old).is_some_and(|known| known == path)
        {
            self.files.remove(&old);
        }
        self.files.extend(id.map(|id| (id, path.into())));
    }

    fn is_listed(&self, place: &Place) -> bool {
        let in_root = place.path.ancestors().take(place.depth_in_root);
        in_root.enumerate().any(|(levels_up, path)| {
            let names = path.file_name().and_then(|last| self.names.get(last));
            names.into_iter().flatten().any(|name| {
                (levels_up == 0 || name.reach == Reach::Tree) && path.ends_with(&name.ending)
            })
        })
    }

    fn reserve(&mut self, bytes: usize) -> Result<()> {
        ensure!(
            self.bytes + bytes <= MAX_BYTES,
            "too many paths are watched"
        );
        self.bytes += bytes;
        Ok(())
    }
}

impl Watched {
    /// Whether the job is not to read the real file.
    pub fn is_secret(&self) -> bool {
        matches!(self.cover, Some(Cover::Hide | Cover::Text(_)))
    }

    /// Whether the user's changes inside a directory matter, as they do if the job has a copy of it.
    pub fn wants_inside(&self) -> bool {
        matches!(self.cover, None | Some(Cover::Bind { .. }))
    }

    fn size(&self, path: &Path) -> usize {
        let cover = match &self.cover {
            Some(Cover::Text(text)) => text.len(),
            Some(Cover::Bind { source, .. }) => source.len(),
            _ => 0,
        };
        OVERHEAD_BYTES + 2 * path.as_os_str().len() + cover
    }
}

/// Gives a path from the keeper the one spelling that events have.
pub fn normalize(path: &OsString) -> Result<PathBuf> {
    let path = Path::new(path);
    ensure!(
        path.is_absolute() && path.components().all(|it| it != Component::ParentDir),
        "it is not an absolute path without `..`"
    );
    ensure!(
        path.as_os_str().len() < libc::PATH_MAX as usize,
        "it is too long"
    );
    Ok(path.components().collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn in_project(path: &str) -> Place {
        Place {
            path: Path::new("/home/.vscode/project").join(path),
            depth_in_root: Path::new(path).components().count(),
        }
    }

    #[test]
    fn a_name_counts_only_below_a_root_and_a_tree_with_its_inside() {
        let mut interests = Interests::default();
        interests
            .add_name(".git/config".into(), Reach::Itself)
            .unwrap();
        interests.add_name(".vscode".into(), Reach::Tree).unwrap();
        let wants = |path| interests.wants(&in_project(path), Actor::Outside);
        assert!(wants("a/.git/config") && wants(".vscode") && wants("a/.vscode/b/c"));
        assert!(!wants("config") && !wants(".git/config/a") && !wants("a.git/config"));
    }

    #[test]
    fn a_neighbour_with_a_longer_name_is_not_below_a_directory() {
        let mut interests = Interests::default();
        for path in ["/a", "/a-b/c", "/a/b", "/a/b/c", "/ab"] {
            interests.add_watch(path.as_ref(), None).unwrap();
        }
        assert_eq!(
            interests.below("/a".as_ref()),
            ["/a/b", "/a/b/c"].map(PathBuf::from)
        );
        assert_eq!(interests.below("/".as_ref()).len(), 5);
    }

    #[test]
    fn watches_take_bounded_memory_and_give_it_back() {
        let mut interests = Interests::default();
        let text = || Some(Cover::Text("x".repeat(MAX_BYTES / 2)));
        interests.add_watch("/a".as_ref(), text()).unwrap();
        assert!(interests.add_watch("/b".as_ref(), text()).is_err());
        interests.forget("/a".as_ref());
        interests.add_watch("/b".as_ref(), text()).unwrap();
    }
}
