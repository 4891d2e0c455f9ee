//! Pins the user's objects with hard links, so that their `git gc` takes none from the job, and lends
//! them to the copy as alternates.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use rustix::fs::{AtFlags, linkat};
use rustix::io::Errno;

use super::screen::Screen;
use crate::held::git::record::{self, Record};
use crate::held::git::state::{create_file, paths_in, write_file};
use crate::held::store::Held;
use crate::held::tree::{Content, Entry, Tree, is_no_directory};
use crate::os::directory::MAX_FILE;

/// The path is the same in every run, so a copy can be resumed.
pub const OBJECTS_IN_JAIL: &str = "/run/fence/objects";
/// Far more than the five levels that git follows.
const MAX_ALTERNATES: usize = 64;
/// The files of a pack. git finds it by its index, so that comes last.
const OF_A_PACK: [&str; 5] = ["pack", "rev", "mtimes", "promisor", "idx"];

/// Links files from one directory's tree into another's.
struct Linker<'a> {
    users: &'a Tree,
    from: &'a Path,
    to: Tree,
    screen: &'a Screen<'a>,
}

/// Links into `pinned` what is not there yet. Git LFS looks for its objects beside an alternate.
pub fn pin(common: &Path, pinned: &Path, screen: &Screen) -> io::Result<()> {
    let users = Tree::real()?;
    let mut directories = Vec::from_iter(common.join("objects").canonicalize());
    let mut next = 0;
    while let Some(from) = directories.get(next).cloned() {
        let place = pinned.join(next.to_string());
        let linker = Linker::new(&users, &from, &place.join("objects"), screen)?;
        linker.git_objects()?;
        let owner = if next == 0 { common } else { &from.join("..") };
        if let Ok(large) = owner.join("lfs/objects").canonicalize() {
            Linker::new(&users, &large, &place.join("lfs/objects"), screen)?.large_files()?;
        }
        for alternate in alternates(&users, &from) {
            if !directories.contains(&alternate) && directories.len() < MAX_ALTERNATES {
                directories.push(alternate);
            }
        }
        next += 1;
    }
    Ok(())
}

/// Gives the copy an empty directory of objects that borrows the pinned ones.
pub fn share(held: &Held, record: &Record) -> io::Result<()> {
    let store = record::objects(held);
    let mut lines = Vec::new();
    for directory in record::object_directories(&record.pinned(held)) {
        let inside = directory.strip_prefix(&store).map_err(io::Error::other)?;
        let seen = Path::new(OBJECTS_IN_JAIL).join(inside);
        lines.extend(seen.as_os_str().as_bytes());
        lines.push(b'\n');
    }
    let objects = record.common.join("objects");
    held.files()
        .make_directories(&objects.join("pack"), 0o777)?;
    write_file(held.files(), &objects.join("info/alternates"), &lines)
}

fn alternates(users: &Tree, objects: &Path) -> Vec<PathBuf> {
    let content = users.content(&objects.join("info/alternates"));
    let text = content
        .and_then(|it| it.bytes(MAX_FILE))
        .unwrap_or_default();
    let paths = text.lines().filter(|line| !line.is_empty());
    let real = |path| objects.join(OsStr::from_bytes(path)).canonicalize().ok();
    paths.filter_map(real).collect()
}

impl<'a> Linker<'a> {
    fn new(users: &'a Tree, from: &'a Path, to: &Path, screen: &'a Screen) -> io::Result<Self> {
        fs::create_dir_all(to)?;
        Ok(Self {
            users,
            from,
            to: Tree::at(to)?,
            screen,
        })
    }

    /// git writes a pack before it removes the loose objects or the packs that were in it. So nothing
    /// is missed if the loose objects come first, and the packs are listed until none is new.
    fn git_objects(&self) -> io::Result<()> {
        for directory in self.numbered(Path::new(""))? {
            self.link(&directory, self.numbered(&directory)?)?;
        }
        let packs = Path::new("pack");
        let mut seen = BTreeSet::new();
        loop {
            let mut indexes = paths_in(self.users, self.from, packs)?;
            indexes.retain(|it| it.extension() == Some("idx".as_ref()) && seen.insert(it.clone()));
            if indexes.is_empty() {
                break;
            }
            for index in indexes {
                if self.link(packs, vec![index.with_extension("pack")])? {
                    self.link(packs, OF_A_PACK.map(|it| index.with_extension(it)).into())?;
                }
            }
        }
        let graphs = Path::new("info/commit-graphs");
        self.link(graphs, paths_in(self.users, self.from, graphs)?)?;
        self.link("info".as_ref(), vec!["info/commit-graph".into()])?;
        Ok(())
    }

    fn large_files(&self) -> io::Result<()> {
        for outer in self.numbered(Path::new(""))? {
            for inner in self.numbered(&outer)? {
                self.link(&inner, self.numbered(&inner)?)?;
            }
        }
        Ok(())
    }

    /// The entries with hexadecimal names. An earlier job may have named any directory as an alternate.
    fn numbered(&self, directory: &Path) -> io::Result<Vec<PathBuf>> {
        let mut paths = paths_in(self.users, self.from, directory)?;
        paths.retain(|path| name_of(path).as_bytes().iter().all(u8::is_ascii_hexdigit));
        Ok(paths)
    }

    /// Links `paths`, which are in `directory`. Returns whether all were still there.
    fn link(&self, directory: &Path, mut paths: Vec<PathBuf>) -> io::Result<bool> {
        paths.retain(|path| !(self.screen.is_hidden)(&self.from.join(path)));
        if paths.is_empty() {
            return Ok(false);
        }
        let from = match self.users.directory(&self.from.join(directory)) {
            Err(error) if is_no_directory(&error) => return Ok(false),
            from => from?,
        };
        let to = self.to.make_directories(directory, 0o755)?;
        let mut is_whole = true;
        for path in paths {
            let name = name_of(&path);
            match linkat(&from, &name, &to, &name, AtFlags::empty()) {
                Ok(()) | Err(Errno::EXIST) => {}
                Err(Errno::NOENT) => is_whole = false,
                // The store is on another filesystem, or the file is another user's.
                Err(_) => is_whole &= self.copy(&from, &path)?,
            }
        }
        Ok(is_whole)
    }

    fn copy(&self, from: &OwnedFd, path: &Path) -> io::Result<bool> {
        let name = name_of(path);
        if self.to.entry(path)? != Entry::Absent {
            return Ok(true);
        }
        if !matches!(Entry::at(from, &name)?, Entry::File { .. }) {
            return Ok(false);
        }
        let content = match Content::at(from, &name) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
            content => content?,
        };
        content.copy_to(&create_file(&self.to, path, 0o444)?, 0)?;
        Ok(true)
    }
}

fn name_of(path: &Path) -> OsString {
    path.file_name().unwrap_or_default().into()
}
