//! Decides, before anything is written, whether the user's tree can take the job's changes.
//!
//! At each path the user has the job's version, and there is nothing to do; or they have the base, and it
//! is to be replaced; or it is a conflict. So an apply that was killed can simply run again.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use fence_core::printable::shown;
use jiff::Timestamp;
use rustix::fs::{Access, AtFlags, accessat, fstat};

use super::change::{Change, Source, Version};
use super::sides::Sides;
use super::transfer::DRAFT;
use super::tree::Entry;

pub struct Conflict {
    pub path: PathBuf,
    pub cause: Cause,
}

pub enum Cause {
    BothChanged,
    UserDeleted,
    /// The change needs a directory here, and the user has a file or a symlink.
    NoDirectory(PathBuf),
    /// The job replaced a directory, and this is still in the user's.
    InTheWay(PathBuf),
    /// The user has changed this git setting too.
    Setting(String),
}

/// A change to make, and what the user has there now.
pub struct Step<'a> {
    pub change: &'a Change,
    pub found: Entry,
}

#[derive(Default)]
pub struct Plan<'a> {
    /// Sorted.
    pub steps: Vec<Step<'a>>,
    pub conflicts: Vec<Conflict>,
}

pub struct Checker<'a> {
    pub sides: &'a Sides<'a>,
    pub started: Timestamp,
    pub shared_inodes: BTreeSet<u64>,
    /// An earlier apply was killed, perhaps between removing a path and making it anew.
    pub is_repeated: bool,
}

impl Checker<'_> {
    pub fn plan<'a>(&self, taken: &[&'a Change]) -> Result<Plan<'a>> {
        let by_path = BTreeMap::from_iter(taken.iter().map(|it| (it.path.as_path(), *it)));
        let mut plan = Plan::default();
        for &change in taken {
            self.add(change, &by_path, &mut plan)
                .with_context(|| format!("cannot read {}", shown(&change.path)))?;
        }
        let parents = plan.steps.iter().filter_map(|it| it.change.path.parent());
        for directory in BTreeSet::from_iter(parents) {
            self.ensure_writable(directory)?;
        }
        Ok(plan)
    }

    fn add<'a>(
        &self,
        change: &'a Change,
        taken: &BTreeMap<&Path, &Change>,
        plan: &mut Plan<'a>,
    ) -> io::Result<()> {
        let path = &change.path;
        let found = self.sides.users.entry(path)?;
        let users = Version::of(found.clone(), Source::User);
        let is_special = users == Version::Absent && found != Entry::Absent;
        let is_new_directory = change.after.is_directory() && !change.before.is_directory();
        if is_new_directory && users.is_directory() && !self.is_repeated
            || !is_special && self.sides.are_same(path, &users, &change.after)?
        {
            return Ok(());
        }
        let is_half_done = self.is_repeated && change.is_of_type() && found == Entry::Absent;
        let is_replaceable = is_half_done
            || !is_special && self.is_base(change, &found, &users)?
            || self.is_alike(path, &users, &change.after)?;
        let cause = if !is_replaceable && found == Entry::Absent {
            let in_the_way = self.non_directory_above(path, taken)?;
            Some(in_the_way.map_or(Cause::UserDeleted, Cause::NoDirectory))
        } else if !is_replaceable {
            Some(Cause::BothChanged)
        } else if change.after == Version::Absent {
            None
        } else if users.is_directory() && !change.after.is_directory() {
            self.what_stays_in(path, taken)?.map(Cause::InTheWay)
        } else if found == Entry::Absent {
            let in_the_way = self.non_directory_above(path, taken)?;
            in_the_way.map(Cause::NoDirectory)
        } else {
            None
        };
        match cause {
            Some(cause) => plan.conflicts.push(Conflict {
                path: path.clone(),
                cause,
            }),
            None => plan.steps.push(Step { change, found }),
        }
        Ok(())
    }

    fn is_base(&self, change: &Change, found: &Entry, users: &Version) -> io::Result<bool> {
        match (&change.before, found) {
            // A shared file has no base, so its time must tell.
            (
                Version::File {
                    source: Source::User,
                    ..
                },
                Entry::File { stamp, .. },
            ) => Ok(i128::from(stamp.changed) < self.started.as_nanosecond()
                && self.is_in_shared_directory(&change.path)?),
            (before, _) => self.is_alike(&change.path, users, before),
        }
    }

    /// Whether the directory of `file` was shared at the start. If the user has moved it in, the times of its
    /// files do not tell.
    fn is_in_shared_directory(&self, file: &Path) -> io::Result<bool> {
        let (directory, _) = self.sides.users.around(file)?;
        Ok(self.shared_inodes.contains(&fstat(directory)?.st_ino))
    }

    /// The same as git sees it. A checkout gives a file the mode that the umask allows.
    fn is_alike(&self, path: &Path, one: &Version, other: &Version) -> io::Result<bool> {
        Ok(match (one, other) {
            (Version::Directory { .. }, Version::Directory { .. }) => true,
            (Version::File { mode, .. }, Version::File { mode: others, .. }) => {
                (mode ^ others) & 0o100 == 0 && self.sides.have_same_content(path, one, other)?
            }
            (Version::Symlink(target), Version::Symlink(others)) => target == others,
            (Version::Absent, Version::Absent) => true,
            _ => false,
        })
    }

    fn non_directory_above(
        &self,
        path: &Path,
        taken: &BTreeMap<&Path, &Change>,
    ) -> io::Result<Option<PathBuf>> {
        for above in path.ancestors().skip(1) {
            // That change is checked on its own.
            if taken.get(above).is_some_and(|it| it.after.is_directory()) {
                break;
            }
            match self.sides.users.entry(above)? {
                Entry::Absent => {}
                Entry::Directory { .. } => break,
                _ => return Ok(Some(above.into())),
            }
        }
        Ok(None)
    }

    /// Something in the user's `directory` that no change removes.
    fn what_stays_in(
        &self,
        directory: &Path,
        taken: &BTreeMap<&Path, &Change>,
    ) -> io::Result<Option<PathBuf>> {
        let mut ahead = vec![directory.to_path_buf()];
        while let Some(directory) = ahead.pop() {
            for name in self.sides.users.list(&directory)? {
                let path = directory.join(&name);
                match taken.get(path.as_path()) {
                    None if name != DRAFT => return Ok(Some(path)),
                    Some(_) if self.sides.users.entry(&path)?.is_directory() => ahead.push(path),
                    _ => {}
                }
            }
        }
        Ok(None)
    }

    fn ensure_writable(&self, directory: &Path) -> Result<()> {
        let Ok(opened) = self.sides.users.directory(directory) else {
            return Ok(());
        };
        accessat(opened, ".", Access::WRITE_OK, AtFlags::EACCESS).with_context(|| {
            format!(
                "nothing was changed, since {} cannot be written",
                shown(directory)
            )
        })
    }
}
