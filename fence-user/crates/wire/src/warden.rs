//! The messages between the keeper and the warden, which says who changes the user's files and mounts
//! in the running jail.
//!
//! Every path is absolute and real, with no symlink above its last name. The job and the warden go on
//! if the keeper closes the channel.

use std::collections::HashSet;
use std::ffi::OsString;

use fence_sys::file_handle::FileHandle;
use serde::{Deserialize, Serialize};

use crate::channel::{Channel, Fd};

/// The keeper's end.
pub type ToWarden = Channel<Request, Report>;
/// The warden's end.
pub type ToKeeper = Channel<Report, Request>;

/// Adds to what the warden does. It answers each with [`Report::Done`], and not before the jail is
/// built. So an empty request asks for all that has happened so far.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Request {
    /// Directories in which to look out for `names` and `trees`, at any depth, and for directories that
    /// move. A root that is renamed stays a root.
    pub roots: Vec<OsString>,
    /// Report each path below a root that ends in one of these, such as `.git` or `.git/config`.
    pub names: Vec<OsString>,
    /// Like `names`, and report everything inside such a directory too.
    pub trees: Vec<OsString>,
    /// Watches to end, before `watches` are added. Their mounts stay.
    pub forget: Vec<OsString>,
    pub watches: Vec<Watch>,
    /// Directories that the job may no longer rename or remove.
    pub unrenamable: Vec<OsString>,
    /// A file, open for reading and writing, for the warden's [`fence_sys::time_of_death`]. The job does not
    /// outlast the warden, nor the warden both the job and this channel. Only the first one counts.
    pub time_of_death: Option<Fd>,
}

/// Report this path and everything below it; inside a directory that is covered and not bound, only what
/// the job does. It need not exist, or be under a root. A watch stays with
/// its name when a directory above it moves, whereas a mount goes along.
#[derive(Debug, Serialize, Deserialize)]
pub struct Watch {
    pub path: OsString,
    /// Mounted now, unless the job has a mount there and this is no change of cover. Mounted again each
    /// time that the path is made or replaced from outside, before that is reported.
    pub cover: Option<Cover>,
}

/// What the job gets in place of the user's file or directory.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cover {
    /// An empty one.
    Hide,
    ReadOnly,
    Text(String),
    /// What the host has at `source`. Change a file there only in place, unless that is the watched path
    /// itself. If it cannot be mounted, as when
    /// the user's file has become a directory, the path is made read-only and that is a [`Failure`].
    Bind {
        source: OsString,
        read_only: bool,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    Event(Event),
    /// Events at or below this path have been missed, or will be.
    Lost(Loss),
    /// A cover could not be mounted, or a directory not be kept in place.
    Failed(Failure),
    /// The oldest unanswered request is carried out, and all that happened before it is reported.
    Done,
    /// The jail is gone, and all that the job did is reported. The warden goes on reporting and
    /// answering until the channel closes, and mounts nothing more.
    Ended(Option<Changed>),
}

/// Where names below the roots were made, removed or renamed, by anyone. Not sent if there are too many.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Changed {
    /// Their own entries changed.
    pub directories: HashSet<OsString>,
    /// Directories that were made, moved or given another mode, so anything below them may differ.
    pub trees: HashSet<OsString>,
}

/// The kernel merges what one process does to one file under one name, so a second write can be reported
/// in the place of the first. Events on different files keep their order.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    pub path: OsString,
    pub change: Change,
    pub by: Actor,
    pub is_directory: bool,
    /// The file that it happened to, which may no longer be the one at `path`.
    pub file: Option<FileHandle>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Change {
    /// Created, linked, or renamed to here, perhaps over another file.
    Made,
    /// Its content or attributes changed, or may have: it was open for writing.
    Written,
    /// The job opened the real file behind a [`Cover::Hide`], or gave it another name.
    Opened,
    /// Unlinked, or renamed away.
    Removed,
    /// A directory was renamed to the event's path. One of the two ends may be outside the roots. If the user
    /// may not read that end, the event is `Made` or `Removed` instead.
    Moved { from: OsString },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Actor {
    Job,
    /// Any other process: the user's, the keeper, or the job of another run.
    Outside,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Loss {
    pub path: OsString,
    pub why: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Failure {
    pub path: OsString,
    pub why: String,
}
