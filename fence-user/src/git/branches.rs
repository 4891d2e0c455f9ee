//! A repository's branches, from its files.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use super::layout::{common_dir, git_dir, read};

pub const HEADS: &str = "refs/heads";
const MAX_PACKED: u64 = 256 << 20;

/// `None` for a repository that keeps its refs in a reftable.
pub fn branches(common_dir: &Path) -> Option<BTreeSet<Vec<u8>>> {
    let heads = common_dir.join(HEADS);
    let mut names = BTreeSet::new();
    let mut ahead = vec![PathBuf::new()];
    while let Some(directory) = ahead.pop() {
        let entries = match fs::read_dir(heads.join(&directory)) {
            Err(_) if directory == Path::new("") => return None,
            entries => entries.into_iter().flatten().flatten(),
        };
        for entry in entries {
            let name = directory.join(entry.file_name());
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                ahead.push(name);
            } else if name.extension() != Some(OsStr::new("lock")) {
                names.insert(name.as_os_str().as_bytes().into());
            }
        }
    }
    // Second, since git packs a ref before it removes the loose one.
    names.extend(packed(common_dir).into_iter().map(|(name, _)| name));
    Some(names)
}

/// The commit that `HEAD` is at in the working tree `tree`. `None` before the first commit, and in a
/// repository that keeps its refs in a reftable.
pub fn head_commit(tree: &Path) -> Option<String> {
    let git_dir = git_dir(tree)?;
    let common_dir = common_dir(&git_dir);
    let mut id = read(&git_dir.join("HEAD"))?;
    if let Some(branch) = id.trim().strip_prefix(b"ref: refs/heads/") {
        let loose = read(&common_dir.join(HEADS).join(OsStr::from_bytes(branch)));
        let packed = || {
            packed(&common_dir)
                .into_iter()
                .find(|(name, _)| name == branch)
        };
        id = loose.or_else(|| Some(packed()?.1))?;
    }
    Some(gix_hash::ObjectId::from_hex(id.trim()).ok()?.to_string())
}

/// Each packed branch, with its commit.
fn packed(common_dir: &Path) -> Vec<(Vec<u8>, Vec<u8>)> {
    let path = &common_dir.join("packed-refs");
    let mut options = File::options();
    options.read(true).custom_flags(libc::O_NONBLOCK);
    let Some(file) = path.is_file().then(|| options.open(path).ok()).flatten() else {
        return Vec::new();
    };
    let mut names = Vec::new();
    for line in BufReader::new(file.take(MAX_PACKED)).split(b'\n') {
        let Ok(line) = line else { break };
        let Some((id, name)) = line.split_once_str(" refs/") else {
            continue;
        };
        match name.strip_prefix(b"heads/") {
            Some(branch) => names.push((branch.into(), id.into())),
            // The file is sorted, and the tags that follow can be many.
            None if name > b"heads/".as_slice() => break,
            None => {}
        }
    }
    names
}
