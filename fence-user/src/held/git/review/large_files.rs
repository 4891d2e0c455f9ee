//! Brings the job's new Git LFS objects, without which its commits could be neither checked out nor pushed.

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use fence_core::printable::shown;
use sha2::{Digest, Sha256};

use crate::held::git::state::paths_in;
use crate::held::store::Held;
use crate::held::tree::{Content, Entry, Tree};
use crate::os::directory::Directory;

/// Returns a line for each whose content is not what its name says.
pub fn bring(held: &Held, common: &Path) -> io::Result<Vec<String>> {
    let objects = common.join("lfs/objects");
    let mut paths = vec![PathBuf::new()];
    // An object is at `ab/cd/abcd…`.
    for _ in 0..3 {
        let lists = paths.iter().map(|it| paths_in(held.files(), &objects, it));
        paths = lists.collect::<io::Result<Vec<_>>>()?.concat();
    }
    let mut lines = Vec::new();
    for path in paths {
        let full = objects.join(&path);
        if matches!(held.files().entry(&full)?, Entry::File { .. })
            && !full.exists()
            && !copy_if_genuine(held.files().content(&full)?, common, &path)?
        {
            lines.push(format!(
                "the LFS object {} is left out, since it is damaged",
                shown(&path)
            ));
        }
    }
    Ok(lines)
}

fn copy_if_genuine(mut content: Content, common: &Path, path: &Path) -> io::Result<bool> {
    let lfs = common.join("lfs");
    let lfs = lfs.canonicalize().unwrap_or(lfs);
    let users = Tree::real()?;
    let drafts = Directory::from(users.make_directories(&lfs.join("tmp"), 0o777)?);
    let mut draft = tempfile::NamedTempFile::new_in(drafts.join(""))?;
    let mut hash = Sha256::new();
    let mut buffer = vec![0; 128 << 10];
    while let count @ 1.. = content.read(&mut buffer)? {
        hash.update(&buffer[..count]);
        draft.write_all(&buffer[..count])?;
    }
    let id = String::from_iter(hash.finalize().iter().map(|byte| format!("{byte:02x}")));
    let directory = Path::new(&id[..2]).join(&id[2..4]);
    if path != directory.join(&id) {
        return Ok(false);
    }
    let directory = users.make_directories(&lfs.join("objects").join(directory), 0o777)?;
    let directory = Directory::from(directory);
    draft.persist(directory.join(id))?;
    Ok(true)
}
