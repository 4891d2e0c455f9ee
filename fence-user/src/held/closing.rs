//! The end of a store's run, and the removal of the stores that nobody needs.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use fence_core::policy::Context;
use fence_core::receipt::{ChangeKind, HeldChange, Waiting};
use rustix::fs::{AtFlags, FileType, OFlags};

use super::change::{Change, Class, Extent, Version};
use super::compare::Closed;
use super::git::settings::Keys;
use super::marks::Mark;
use super::review::Review;
use super::selection::Selection;
use super::store::{Held, Mode};
use super::tree::{Tree, names_in};

/// How long a store is kept after an apply has left only ignored files in it.
pub const IGNORED_DAYS: u64 = 7;
const DAY: Duration = Duration::from_secs(24 * 3600);

/// Says what the job left for review, and removes the store if that is nothing. Call it once, when the
/// job's last process has ended and all its changes are in the store.
pub fn close(held: Held, context: &Context) -> Result<Waiting> {
    held.remove_temporary();
    let review = Review::open_with(&held, Selection::default(), context, Closed::Open)?;
    let mut entries = Vec::from_iter(review.changes.listed().map(entry));
    entries.extend(review.changes.unreadable().map(|path| modified(path)));
    entries.extend(review.git.commits.changed().map(modified));
    for settings in &review.git.settings {
        entries.push(HeldChange {
            protected: settings.file.has_more_than(Keys::Harmless),
            ..modified(&settings.change.path)
        });
    }
    let waiting = Waiting::of(entries, held.about.mode == Mode::Copy);
    drop(review);
    if waiting.is_empty() && !held.has_journal() {
        held.remove()?;
    } else if !held.has_journal() {
        held.marks().set(Mark::Closed, "")?;
    }
    Ok(waiting)
}

/// Closes the stores of the runs that were killed, and removes those whose time is up. What fails is
/// tried again by the next call.
pub fn tidy(context: &Context) {
    let Some(state_dir) = context.state_dir() else {
        return;
    };
    // root may have been pointed at a user's state, and only reads that.
    let stores = Held::directory_in(&state_dir).metadata();
    if !stores.is_ok_and(|stores| context.uid != 0 || stores.uid() == 0) {
        return;
    }
    let _ = Held::finish_removals(&state_dir);
    for held in Held::all(&state_dir) {
        let kept = DAY * IGNORED_DAYS as u32;
        let is_over = held
            .marks()
            .age_of(Mark::OnlyIgnored)
            .is_some_and(|age| age > kept);
        let was_killed = !held.marks().has(Mark::Closed) && !held.has_journal();
        if (is_over || was_killed)
            && !held.is_live()
            && let Ok(_lock) = held.lock()
            // `--resume` may have taken it meanwhile.
            && !held.is_live()
        {
            if is_over {
                let _ = held.remove();
            } else {
                let _ = close(held, context);
            }
        }
    }
}

impl Held {
    /// The bytes that it takes on disk, measured once. `None` while the run goes on.
    pub fn size(&self) -> Option<u64> {
        if let Some(size) = self
            .marks()
            .text_of(Mark::Size)
            .and_then(|it| it.parse().ok())
        {
            return Some(size);
        }
        if self.is_live() {
            return None;
        }
        let size = measure(self.directory()).ok()?;
        let _ = self.marks().set(Mark::Size, &size.to_string());
        Some(size)
    }
}

fn entry(change: &Change) -> HeldChange {
    let mut entry = modified(&change.path);
    if change.extent == Extent::Tree {
        entry.path.push('/');
    }
    entry.change = change.kind();
    entry.protected = matches!(change.class, Class::Protected { .. });
    entry.ignored = matches!(change.class, Class::Ignored { .. });
    entry
}

fn modified(path: &Path) -> HeldChange {
    HeldChange {
        path: path.to_string_lossy().into(),
        change: ChangeKind::Modified,
        protected: false,
        ignored: false,
    }
}

impl Change {
    pub fn kind(&self) -> ChangeKind {
        match (&self.before, &self.after) {
            (Version::Absent, _) => ChangeKind::Added,
            (_, Version::Absent) => ChangeKind::Deleted,
            _ => ChangeKind::Modified,
        }
    }
}

/// A file with several names counts in part, since the user's repository may have the others.
fn measure(store: &Path) -> io::Result<u64> {
    let tree = Tree::at(store)?;
    let mut bytes = 0;
    let mut ahead = vec![PathBuf::from("/")];
    while let Some(path) = ahead.pop() {
        let Ok(directory) = tree.open(&path, OFlags::DIRECTORY) else {
            continue;
        };
        for name in names_in(&directory)? {
            let Ok(stat) = rustix::fs::statat(&directory, &name, AtFlags::SYMLINK_NOFOLLOW) else {
                continue;
            };
            let size = stat.st_blocks as u64 * 512;
            if FileType::from_raw_mode(stat.st_mode).is_dir() {
                ahead.push(path.join(name));
                bytes += size;
            } else {
                #[allow(clippy::useless_conversion, reason = "it is 32 bits wide on arm64")]
                let names = u64::from(stat.st_nlink);
                bytes += size / names.max(1);
            }
        }
    }
    Ok(bytes)
}
