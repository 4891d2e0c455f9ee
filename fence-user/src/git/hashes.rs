//! What depends on the hash by which a repository names its objects.

use std::path::Path;

use anyhow::{Result, anyhow};
use gix_hash::{Kind, ObjectId};

/// The index does not name its hash, but its checksum holds for only one.
pub fn read_index(path: &Path) -> Result<gix_index::File> {
    let read = |hash| gix_index::File::at(path, hash, false, Default::default());
    let file = read(Kind::Sha1).or_else(|_| read(Kind::Sha256));
    file.map_err(|error| anyhow!("cannot read the index: {error}"))
}

/// The id that git gives a file with this content.
pub fn blob_id(content: &[u8], hash: Kind) -> Option<ObjectId> {
    let mut hasher = gix_hash::hasher(hash);
    hasher.update(format!("blob {}\0", content.len()).as_bytes());
    hasher.update(content);
    hasher.try_finalize().ok()
}
