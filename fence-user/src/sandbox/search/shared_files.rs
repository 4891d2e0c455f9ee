//! Finds the project's files that also have a name, a hard link, where the job may not write.

use std::collections::{BTreeSet, HashMap};
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::protected_paths::Search;
use super::tree::{Identity, Links, joined};
use super::walk::Walk;
use crate::os::resolved_path::can_change;

/// A file that a job could change through `names`, and that has another name elsewhere.
pub struct SharedFile {
    /// In the project, and sorted. There is at least one.
    pub names: Vec<PathBuf>,
    pub metadata: Metadata,
}

impl Search {
    /// Call it after [`Search::run`]. `is_writable` says whether the job can write the user's own path.
    pub fn shared_files(&self, is_writable: impl Fn(&Path) -> bool) -> Vec<SharedFile> {
        let mut files = Vec::new();
        for mut names in self.suspects(&is_writable) {
            names.retain(|name| is_writable(name));
            // To list the name itself under `write` is to ask for the link.
            if !names.iter().any(|name| self.exempt.contains(name)) {
                files.extend(SharedFile::of(names));
            }
        }
        self.drop_those_shared_with_write_paths(&mut files, &is_writable);
        files.sort_by(|a, b| a.names.cmp(&b.names));
        files
    }

    /// The names of each file that had more links, when it was listed, than the job can write.
    fn suspects(&self, is_writable: impl Fn(&Path) -> bool) -> Vec<Vec<PathBuf>> {
        let indexes = self.indexes();
        // One root may be inside another.
        let mut seen = BTreeSet::new();
        let mut directories = Vec::new();
        for (root, scan) in indexes.iter() {
            for (below, links) in scan.index.linked() {
                let directory = joined(root, below);
                if is_writable(&directory) && seen.insert(directory.clone()) {
                    directories.push((directory, &scan.index, links));
                }
            }
        }
        let mut found = HashMap::<Identity, u64>::new();
        for link in directories.iter().flat_map(|(_, _, links)| *links) {
            *found.entry(link.file).or_default() += 1;
        }
        // Names that were listed at different times may disagree, and the highest count decides.
        let mut suspects = HashMap::<Identity, Vec<PathBuf>>::new();
        for link in directories.iter().flat_map(|(_, _, links)| *links) {
            if link.count > found[&link.file] {
                suspects.entry(link.file).or_default();
            }
        }
        for (directory, index, links) in &directories {
            for link in *links {
                if let Some(names) = suspects.get_mut(&link.file) {
                    names.push(directory.join(index.name(link)));
                }
            }
        }
        suspects.into_values().collect()
    }

    /// Drops the files whose other names are all in `write` paths, of which no index has the links.
    fn drop_those_shared_with_write_paths(
        &self,
        files: &mut Vec<SharedFile>,
        is_writable: impl Fn(&Path) -> bool,
    ) {
        let mut open = HashMap::<_, _>::from_iter(files.iter().map(|file| {
            let names = BTreeSet::from_iter(file.names.iter().cloned());
            (identity(&file.metadata), names)
        }));
        let inodes = BTreeSet::from_iter(open.keys().map(|file| file.inode));
        let mut note = |path: PathBuf| {
            if let Ok(file) = path.symlink_metadata()
                && let Some(names) = open.get_mut(&identity(&file))
                && is_writable(&path)
            {
                names.insert(path);
            }
        };
        for root in &self.roots {
            if !inodes.is_empty() && self.links_in(root) == Links::Ignored {
                note(root.clone());
                Walk::whole(root).each(|directory, entry| {
                    if inodes.contains(&entry.inode) {
                        note(directory.join(&entry.name));
                    }
                });
            }
        }
        files.retain(|file| (open[&identity(&file.metadata)].len() as u64) < file.metadata.nlink());
    }
}

impl SharedFile {
    /// Looks at the file as it is now. `None` if `names` are all that it has, or no job could change it.
    fn of(mut names: Vec<PathBuf>) -> Option<Self> {
        let metadata = names.iter().find_map(|name| name.symlink_metadata().ok())?;
        let is_same = |file: Metadata| identity(&file) == identity(&metadata);
        names.retain(|name| name.symlink_metadata().is_ok_and(is_same));
        names.sort();
        let is_shared = metadata.is_file() && metadata.nlink() > names.len() as u64;
        (is_shared && can_change(names.first()?)).then_some(Self { names, metadata })
    }
}

pub fn identity(file: &Metadata) -> Identity {
    Identity {
        device: file.dev(),
        inode: file.ino(),
    }
}
