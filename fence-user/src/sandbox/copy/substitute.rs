//! What the copy has in place of a file that is not copied.

use std::io;
use std::path::Path;

use rustix::fs::{self, AtFlags, Mode};

use crate::held::{Entry, Held, Record, Recorder, Tree};

#[derive(Clone, Debug, PartialEq)]
pub enum Substitute {
    /// An empty file or directory. A socket gets none.
    Empty,
    /// Like [`Self::Empty`], for what the user may not read.
    Unreadable,
    /// A file without its credentials.
    Text(String),
    /// For the host's own file or directory to be mounted on.
    MountPoint,
}

impl Substitute {
    /// It is no mount, so `git clean` and `rm -r` can remove it. It is read-only, since a change to it
    /// would be lost.
    pub fn make(&self, path: &Path, held: &Held, recorder: &mut Recorder) -> io::Result<()> {
        let text = match self {
            Self::Text(text) => text,
            _ => "",
        };
        let (parent, name) = held.files().around(path)?;
        match Tree::real()?.entry(path)? {
            Entry::Absent => return Ok(()),
            Entry::Directory { .. } => fs::mkdirat(&parent, name, Mode::from_raw_mode(0o755))?,
            Entry::Special if *self != Self::MountPoint => return Ok(()),
            Entry::File { mode, .. } => {
                recorder.hold_as(path, text.as_bytes(), mode & 0o555 | 0o400)?;
            }
            _ => recorder.hold_as(path, b"", 0o444)?,
        }
        fs::utimensat(
            &parent,
            name,
            &Entry::substitute_times(),
            AtFlags::SYMLINK_NOFOLLOW,
        )?;
        recorder.record(path, Record::Excluded);
        Ok(())
    }
}
