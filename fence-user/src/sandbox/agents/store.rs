//! Where fence's state keeps the job's own versions of the user's directories.
//!
//! ```text
//! projects/PROJECT/agents/DIRECTORY/     a shadow, and the records of its sessions
//! projects/PROJECT/caches/0/DIRECTORY/   the upper layer of the home's overlay or of another, or a shadow
//! ```

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

/// The store's name in fence's state directory.
pub const STORE: &str = "projects";
/// The directory of a project that holds its numbered sets of caches.
pub const CACHES: &str = "caches";

/// A directory in the store that the job sees in place of one of the user's.
pub struct Shadow {
    /// What the job sees.
    pub files: PathBuf,
    /// Each of the user's files as it was when last copied. The job does not see these.
    pub bases: PathBuf,
}

impl Shadow {
    pub fn at(place: &Path) -> Self {
        Self {
            files: place.join("files"),
            bases: place.join("bases"),
        }
    }
}

/// The place of `project`'s version of the agent's directory `real`.
pub fn agent_place(store: &Path, project: &Path, real: &Path) -> PathBuf {
    let agents = store.join(name_for(project)).join("agents");
    agents.join(name_for(real))
}

/// The directory that holds `project`'s sets of caches.
pub fn cache_sets(store: &Path, project: &Path) -> PathBuf {
    store.join(name_for(project)).join(CACHES)
}

/// A file name that stands for `path`: its last component, and a hash of all of it.
pub fn name_for(path: &Path) -> String {
    let last = path.file_name().unwrap_or_default().to_string_lossy();
    let plain = last
        .chars()
        .filter(|letter| letter.is_ascii_alphanumeric() || *letter == '-')
        .take(32);
    let hash = Sha256::digest(path.as_os_str().as_bytes());
    let hash = hash[..12].iter().map(|byte| format!("{byte:02x}"));
    format!("{}-{}", String::from_iter(plain), String::from_iter(hash))
}
