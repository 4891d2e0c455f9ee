//! An overlay that the supervisor asks the jail's first process to make.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

/// Shows `lower`, and keeps every change in `upper`.
#[derive(Serialize, Deserialize)]
pub struct Overlay {
    pub lower: OsString,
    pub upper: OsString,
    /// The kernel's scratch directory. It must be beside `upper`.
    pub work: OsString,
    /// The directory of the overlay that becomes the top of the mount. Empty for all of it.
    pub top: OsString,
    pub marks: Marks,
    pub listing: Listing,
}

/// The directories of `lower` that go on showing the entries that they have now. Their small files
/// keep their content too. All paths are relative to `lower`.
#[derive(Default, Serialize, Deserialize)]
pub struct Listing {
    pub fixed: Vec<OsString>,
    /// What is shown in place of some of their entries.
    pub substitutes: Vec<(OsString, Substitute)>,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Substitute {
    /// A file with this text, which only its owner can read.
    File(String),
    EmptyDirectory,
}

/// How `upper` records that a directory was replaced or renamed.
#[derive(Serialize, Deserialize)]
pub enum Marks {
    /// In `user.overlay` attributes. Renaming a directory of `lower` fails with `EXDEV`.
    Readable,
    /// In `trusted.overlay` attributes, which only root can read. Any directory can be renamed.
    Renamable {
        /// Directories, relative to `upper`, through which nothing of `lower` shows.
        opaque: Vec<OsString>,
        redirects: Vec<Redirect>,
    },
}

/// A directory that shows one of `lower`, wherever it is moved, and even below an opaque one.
#[derive(Serialize, Deserialize)]
pub struct Redirect {
    /// Relative to `upper`.
    pub directory: OsString,
    /// Relative to `lower`.
    pub target: OsString,
}
