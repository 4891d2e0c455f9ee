//! A repository that fence makes for one command, in the store, where no job can reach it.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use bstr::ByteSlice;
use rustix::fs::{AtFlags, linkat, unlinkat};
use tempfile::TempDir;

use super::program::{Git, Owner};
use crate::held::git::record::{self, Hash};
use crate::held::git::refs::{Id, Refs, STASH, Stash};
use crate::held::git::state::{HEAD, SHALLOW, State, TABLES, paths_in, write_file};
use crate::held::store::Held;
use crate::held::tree::{Entry, Tree};

const UNBORN: &str = "ref: refs/heads/none\n";

pub struct Shadow {
    /// Its working tree is empty, so no attributes apply.
    pub git: Git,
    directory: TempDir,
    hash: Hash,
}

impl Shadow {
    /// It has no refs, and borrows the objects in `alternates`. Its history ends where that of `state` does.
    pub fn new(held: &Held, hash: Hash, alternates: &[PathBuf], state: &State) -> io::Result<Self> {
        fs::create_dir_all(record::directory(held))?;
        let directory = tempfile::tempdir_in(record::directory(held))?;
        let git = Git {
            git_dir: directory.path().into(),
            tree: directory.path().join("empty"),
            owner: Owner::Fence,
        };
        for name in ["empty", "objects/info", "objects/pack", "refs"] {
            fs::create_dir_all(git.git_dir.join(name))?;
        }
        fs::write(git.git_dir.join(HEAD), UNBORN)?;
        let alternates = alternates.iter().filter(|it| it.is_dir());
        let lines = Vec::from_iter(alternates.flat_map(|it| quoted_line(it)));
        fs::write(git.git_dir.join("objects/info/alternates"), lines)?;
        if let Some(text) = shallow_commits(state) {
            fs::write(git.git_dir.join(SHALLOW), text)?;
        }
        let shadow = Self {
            git,
            directory,
            hash,
        };
        shadow.configure("")?;
        Ok(shadow)
    }

    pub fn path(&self) -> &Path {
        self.directory.path()
    }

    pub fn scratch_file(&self) -> io::Result<File> {
        tempfile::tempfile_in(self.path())
    }

    /// Takes the loose objects and the packs of the job's directory `objects`, and nothing else there.
    pub fn link_objects(&self, files: &Tree, objects: &Path) -> io::Result<()> {
        let own = Tree::at(&self.path().join("objects"))?;
        let is_number = |name: &OsStr| name.as_bytes().iter().all(u8::is_ascii_hexdigit);
        for directory in paths_in(files, objects, Path::new(""))? {
            let is_of_packs = directory == Path::new("pack");
            if !is_of_packs && !is_number(directory.as_os_str()) {
                continue;
            }
            // git may be removing it.
            let Ok(from) = files.directory(&objects.join(&directory)) else {
                continue;
            };
            let to = own.make_directories(&directory, 0o700)?;
            for path in paths_in(files, objects, &directory)? {
                let name = path.file_name().unwrap_or_default();
                let is_of_a_pack = path
                    .extension()
                    .is_some_and(|it| it == "pack" || it == "idx");
                // The link is examined, since a running job can swap the original.
                if (is_of_a_pack || is_number(name))
                    && linkat(&from, name, &to, name, AtFlags::empty()).is_ok()
                    && !matches!(Entry::at(&to, name)?, Entry::File { .. })
                {
                    unlinkat(&to, name, AtFlags::empty())?;
                }
            }
        }
        Ok(())
    }

    /// The refs in `state`, whose objects this repository has.
    pub fn refs_of(&self, held: &Held, state: &State) -> Result<Refs> {
        if let Some(refs) = Refs::parse(state) {
            return Ok(refs);
        }
        let reader = Self::new(held, self.hash, &[self.path().join("objects")], state)?;
        reader.configure("refStorage = reftable")?;
        let tree = Tree::at(reader.path())?;
        let root = Path::new("/");
        for worktree in state.worktrees() {
            let list = worktree.join(TABLES);
            let mut present = Vec::new();
            for name in state.get(&list).unwrap_or_default().lines() {
                let table = list.with_file_name(OsStr::from_bytes(name));
                if let Some(bytes) = state.get(&table).filter(|_| !name.contains(&b'/')) {
                    write_file(&tree, &root.join(table), bytes)?;
                    present.extend([name, b"\n"].concat());
                }
            }
            write_file(&tree, &root.join(list), &present)?;
            if worktree != Path::new("") {
                write_file(&tree, &root.join(&worktree).join(HEAD), UNBORN.as_bytes())?;
                write_file(&tree, &root.join(&worktree).join("commondir"), b"../..\n")?;
            }
        }
        ask_for_refs(&reader.git, state)
    }

    fn configure(&self, extension: &str) -> io::Result<()> {
        let text = format!(
            "[core]\nrepositoryFormatVersion = 1\ncommitGraph = false\nmultiPackIndex = false\n\
             [pack]\nuseBitmaps = false\nuseSparse = false\n\
             [extensions]\nobjectFormat = {}\n{extension}\n",
            self.hash.name()
        );
        fs::write(self.path().join("config"), text)
    }
}

/// Has git list the refs of the repository that `state` was read from.
pub fn ask_for_refs(git: &Git, state: &State) -> Result<Refs> {
    let mut refs = Refs::default();
    // A symbolic ref gets a space in its name, and so is left out.
    let format = "--format=%(objectname) %(refname)%(if)%(symref)%(then) -%(end)";
    for line in git.call("for-each-ref").arg(format).output()?.lines() {
        refs.add_line(line);
    }
    if refs
        .named
        .keys()
        .any(|it| it.as_bytes() == STASH.as_bytes())
    {
        let call = git.call("log --walk-reflogs --no-show-signature --format=%H%x20%gs");
        let log = call.arg(STASH).arg("--").output()?;
        let entries = log.lines().rev().filter_map(|it| it.split_once_str(" "));
        refs.stashes = Vec::from_iter(entries.filter_map(|(id, text)| Stash::new(id, text)));
    }
    for worktree in state.worktrees() {
        let git = git.in_worktree(&worktree);
        let branch = git.call("symbolic-ref --quiet HEAD").output();
        let text = branch.map(|it| [&b"ref: "[..], &it].concat());
        let text = text.or_else(|_| git.call("rev-parse --verify HEAD").output());
        refs.add_head(&worktree, &text.unwrap_or_default());
    }
    Ok(refs)
}

/// The file `shallow` of `state`, without any line that is not an id.
pub fn shallow_commits(state: &State) -> Option<String> {
    let ids = state.get(SHALLOW)?.lines().filter_map(Id::parse);
    Some(ids.map(|id| format!("{id}\n")).collect())
}

fn quoted_line(path: &Path) -> Vec<u8> {
    let mut line = vec![b'"'];
    for byte in path.as_os_str().as_bytes() {
        match byte {
            b'"' | b'\\' | b'\n' => line.extend(format!("\\{byte:03o}").as_bytes()),
            _ => line.push(*byte),
        }
    }
    line.extend(b"\"\n");
    line
}
