//! Saves what a job wrote to a `write` file after the user had replaced that file.
//!
//! In a directory of the home that holds a credential, each entry is a mount of its own. There the job
//! goes on seeing the old file, which has no name outside any more.

use std::fs::File;
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use fence_core::printable::shown;

/// Each writable file, held open.
pub(super) struct WritableFiles(Vec<(File, PathBuf)>);

impl WritableFiles {
    pub fn open(paths: &[PathBuf]) -> Self {
        let mut files = Vec::new();
        for path in paths.iter().filter(|path| path.is_file()) {
            if let Ok(file) = File::open(path) {
                files.push((file, path.clone()));
            }
        }
        Self(files)
    }

    /// Copies each such file into the directory `moved_to`. Returns lines for the user.
    pub fn rescue(self, moved_to: Option<&Path>) -> Vec<String> {
        let mut lines = Vec::new();
        for (number, (file, path)) in self.0.iter().enumerate() {
            // Losing its name sets only a file's ctime, and a later write sets both times.
            let was_written = file.metadata().is_ok_and(|it| {
                it.nlink() == 0 && (it.mtime(), it.mtime_nsec()) == (it.ctime(), it.ctime_nsec())
            });
            if !was_written {
                continue;
            }
            let outcome = match save(file, moved_to, number) {
                Ok(copy) => format!("its version is {}", shown(&copy)),
                Err(error) => format!("cannot save its version: {error}"),
            };
            lines.push(format!(
                "{} was replaced from outside, and the job then wrote to the old file; {outcome}",
                shown(path)
            ));
        }
        lines
    }
}

fn save(mut file: &File, moved_to: Option<&Path>, number: usize) -> io::Result<PathBuf> {
    let moved_to = moved_to.ok_or_else(|| io::Error::other("there is no state directory"))?;
    crate::os::owner::create_dir_all(moved_to)?;
    let path = moved_to.join(format!("written-{number}"));
    let mut copy = File::options()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(&path)?;
    io::copy(&mut file, &mut copy)?;
    Ok(path)
}
