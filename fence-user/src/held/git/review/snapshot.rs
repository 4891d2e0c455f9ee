//! Turns files of the copy into blobs, for `--branch`. fence reads them, so that no link is followed.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result};
use bstr::ByteSlice;
use fence_core::printable::shown;

use super::program::Git;
use super::shadow::Shadow;
use super::staged::{Edits, GITLINK, Listing, Staged};
use crate::held::git::refs::Id;
use crate::held::tree::{Entry, Tree};

const FILE: u32 = 0o100_644;
const PROGRAM: u32 = 0o100_755;
const SYMLINK: u32 = 0o120_000;

/// The edits that give `parent` the job's version of each of `paths`.
///
/// A file is converted as `git add` in the user's own tree would, by the user's attributes and filters.
/// The blobs are written to `clean`.
pub fn edits(
    files: &Tree,
    clean: &Shadow,
    users: &Git,
    parent: &Listing,
    paths: &BTreeSet<Vec<u8>>,
) -> Result<Edits> {
    let filtered = with_filter(users, paths)?;
    let trusts_modes = users.call("config --type=bool core.fileMode").output();
    let trusts_modes = !trusts_modes.is_ok_and(|it| it.starts_with(b"false"));
    let drafts = tempfile::tempdir_in(clean.path())?;
    let mut edits = Edits::new();
    let mut plain = Vec::new();
    for path in paths {
        let full = users.tree.join(OsStr::from_bytes(path));
        let draft = drafts.path().join(plain.len().to_string());
        let old_mode = parent.get(path).map(|it| it.mode);
        let cannot_read = || format!("cannot read the job's {}", shown(&full));
        let mode = match files.entry(&full).with_context(cannot_read)? {
            Entry::File { mode, .. } => {
                let content = files.content(&full).with_context(cannot_read)?;
                content.copy_to(&File::create(&draft)?, 0)?;
                let is_program = if trusts_modes {
                    mode & 0o100 != 0
                } else {
                    old_mode == Some(PROGRAM)
                };
                if is_program { PROGRAM } else { FILE }
            }
            Entry::Symlink { target } => {
                fs::write(&draft, target.as_os_str().as_bytes())?;
                SYMLINK
            }
            Entry::Directory { .. } if old_mode == Some(GITLINK) => continue,
            _ => {
                edits.insert(path.clone(), None);
                continue;
            }
        };
        let may_convert = mode != SYMLINK && (filtered.contains(path) || has_return(&draft)?);
        // If a filter fails, the file goes in as it is.
        match may_convert.then(|| converted(users, clean, path, &draft)) {
            Some(Ok(id)) => drop(edits.insert(path.clone(), Some(Staged { mode, id: Some(id) }))),
            _ => plain.push((path, mode)),
        }
    }
    let directory = drafts.path().strip_prefix(clean.path())?.display();
    let names = String::from_iter((0..plain.len()).map(|it| format!("{directory}/{it}\n")));
    let git = Git {
        tree: clean.path().into(),
        ..clean.git.clone()
    };
    let call = git.call("hash-object -w --no-filters --stdin-paths");
    let ids = call.input(names.as_bytes()).output()?;
    for ((path, mode), id) in plain.into_iter().zip(ids.lines().map(Id::parse)) {
        edits.insert(path.clone(), Some(Staged { mode, id }));
    }
    Ok(edits)
}

/// Those of `paths` that the user's attributes convert in more than their line ends.
fn with_filter(users: &Git, paths: &BTreeSet<Vec<u8>>) -> Result<BTreeSet<Vec<u8>>> {
    let input = Vec::from_iter(paths.iter().flat_map(|it| [it, &b"\0"[..]].concat()));
    let call = users.call("check-attr -z --stdin filter ident working-tree-encoding");
    let output = call.input(&input).output()?;
    let fields = Vec::from_iter(output.split_str("\0"));
    let is_set = |it: &&[&[u8]]| it[2] != b"unspecified" && it[2] != b"unset";
    Ok(fields
        .chunks_exact(3)
        .filter(is_set)
        .map(|it| it[0].into())
        .collect())
}

/// git takes a file with a NUL near its start for binary, and leaves its line ends alone.
fn has_return(path: &Path) -> Result<bool> {
    let mut file = File::open(path)?;
    let mut buffer = vec![0; 64 << 10];
    while let count @ 1.. = file.read(&mut buffer)? {
        if let Some(at) = memchr::memchr2(0, b'\r', &buffer[..count]) {
            return Ok(buffer[at] == b'\r' && !buffer[..count].contains(&0));
        }
    }
    Ok(false)
}

fn converted(users: &Git, clean: &Shadow, path: &[u8], draft: &Path) -> Result<Id> {
    let call = users
        .call("hash-object -w --stdin --path")
        .arg(OsStr::from_bytes(path));
    let call = call.env("GIT_OBJECT_DIRECTORY", clean.path().join("objects"));
    call.reading(&File::open(draft)?).id()
}
