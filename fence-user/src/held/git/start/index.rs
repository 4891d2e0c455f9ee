//! Fits an index to the copy: git must take the substitutes for hidden files as unchanged, and need not
//! read the other files again to know that they are.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::Metadata;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use fence_core::printable::shown;
use gix_index::entry::stat::Time;
use gix_index::entry::{Flags, Stat};
use gix_index::write::{Extensions, Options};

use crate::held::git::pattern::as_pattern;
use crate::held::git::record::{self, Checkout, Record};
use crate::held::git::state::{INDEX, State, write_file};
use crate::held::store::Held;
use crate::held::tree::{Entry, Tree};
use crate::os::directory::MAX_FILE;

/// In a sparse checkout git clears skip-worktree for a file that is present, and the other remains.
const MARKS: Flags = Flags::SKIP_WORKTREE.union(Flags::ASSUME_VALID);

#[derive(Clone, Copy, PartialEq)]
pub enum Occasion {
    Start,
    /// The index knows the copy's files already.
    Resume,
}

/// The index of `checkout` as the job is to have it. `hidden` is relative to the working tree.
pub fn adapt(
    held: &Held,
    record: &Record,
    checkout: &Checkout,
    state: &State,
    hidden: &[&Path],
    occasion: Occasion,
) -> Result<Option<Vec<u8>>> {
    if state.get(checkout.worktree.join(INDEX)).is_none() {
        return Ok(None);
    }
    let mut index = match read(held, record, checkout, state) {
        // git may know a format that the library does not.
        Err(_) if hidden.is_empty() => return Ok(None),
        index => index?,
    };
    let users_index = record.common.join(&checkout.worktree).join(INDEX);
    let written = users_index.metadata().map(|it| stat_of(&it).mtime);
    let hidden = BTreeSet::from_iter(hidden.iter().copied());
    let mut is_changed = occasion == Occasion::Start;
    for (entry, path) in index.entries_mut_with_paths() {
        let path = Path::new(OsStr::from_bytes(path));
        if path.ancestors().any(|it| hidden.contains(it)) {
            ensure!(
                entry.stage_raw() == 0,
                "{} has a merge conflict; resolve it first, or do not hide it",
                shown(path)
            );
            is_changed |= !entry.flags.contains(MARKS);
            entry.flags |= MARKS | Flags::EXTENDED;
        }
        // git does not trust the times of a file that is as new as the index.
        let is_settled = written.as_ref().is_ok_and(|it| entry.stat.mtime < *it);
        let of_copy = is_settled.then(|| stat_of_copy(held, &checkout.tree.join(path), entry.stat));
        entry.stat = of_copy.flatten().unwrap_or_default();
    }
    if !is_changed {
        return Ok(None);
    }
    let options = Options {
        extensions: Extensions::Given {
            tree_cache: true,
            untracked_cache: false,
            end_of_index_entry: false,
        },
        skip_hash: false,
    };
    let mut bytes = Vec::new();
    let written = index.write_to(&mut bytes, options);
    written.map_err(|error| anyhow!("{error}"))?;
    Ok(Some(bytes))
}

/// Keeps `git add` from adding the substitutes.
pub fn exclude(files: &Tree, common: &Path, hidden: &[&Path]) -> io::Result<()> {
    if hidden.is_empty() {
        return Ok(());
    }
    if let Entry::Symlink { .. } = files.entry(&common.join("info"))? {
        let directory = files.directory(common)?;
        rustix::fs::unlinkat(directory, "info", rustix::fs::AtFlags::empty())?;
    }
    let path = common.join("info/exclude");
    let old = files.content(&path).and_then(|it| it.bytes(MAX_FILE));
    let mut text = old.unwrap_or_default();
    text.extend(b"\n# Hidden by fence:\n");
    for path in hidden {
        text.extend(format!("/{}\n", as_pattern(path)).as_bytes());
    }
    write_file(files, &path, &text)
}

/// The library reads the other part of a split index from beside the first, so both are put in a
/// directory that no job has written.
fn read(
    held: &Held,
    record: &Record,
    checkout: &Checkout,
    state: &State,
) -> Result<gix_index::File> {
    std::fs::create_dir_all(record::directory(held))?;
    let scratch = tempfile::tempdir_in(record::directory(held))?;
    state.write_index(&checkout.worktree, scratch.path())?;
    let options = gix_index::decode::Options {
        thread_limit: Some(1),
        alloc_limit_bytes: Some(1 << 30),
        ..Default::default()
    };
    gix_index::File::at(
        scratch.path().join(INDEX),
        record.hash.kind(),
        true,
        options,
    )
    .map_err(|error| anyhow!("cannot read the index: {error}"))
}

/// `None` unless the user's file is as the index `knows` it, and the copy was made from that version.
fn stat_of_copy(held: &Held, path: &Path, knows: Stat) -> Option<Stat> {
    let users = stat_of(&path.symlink_metadata().ok()?);
    let copy = stat_of(&held.path_of(path).symlink_metadata().ok()?);
    let is_known = Stat {
        dev: knows.dev,
        ..users
    } == knows;
    (is_known && copy.mtime == users.mtime && copy.size == users.size).then_some(copy)
}

/// git keeps only the low 32 bits of each number.
fn stat_of(file: &Metadata) -> Stat {
    let time = |secs: i64, nsecs: i64| Time {
        secs: secs as u32,
        nsecs: nsecs as u32,
    };
    Stat {
        mtime: time(file.mtime(), file.mtime_nsec()),
        ctime: time(file.ctime(), file.ctime_nsec()),
        dev: file.dev() as u32,
        ino: file.ino() as u32,
        uid: file.uid(),
        gid: file.gid(),
        size: file.len() as u32,
    }
}
