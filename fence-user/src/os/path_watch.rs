//! Waits for a path to change, also by way of a symlink or a directory above it.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

use super::readiness::Watch;
use super::resolved_path::ResolvedPath;

pub struct PathWatch {
    paths: Vec<PathBuf>,
    inotify: OwnedFd,
    readiness: Watch,
    /// The names on the way to the paths. Other files in the same directories are no news.
    names: HashSet<OsString>,
}

impl PathWatch {
    pub fn new(paths: Vec<PathBuf>) -> io::Result<Self> {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        let mut watch = Self {
            readiness: Watch::new(&inotify)?,
            paths,
            inotify,
            names: HashSet::new(),
        };
        watch.renew();
        Ok(watch)
    }

    /// Returns once a path may have changed. Any later change makes the next call return.
    pub async fn changed(&mut self) -> io::Result<()> {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(&self.inotify, &mut buffer);
        let mut is_news = false;
        let read = || loop {
            match events.next() {
                Ok(event) => {
                    let name = event
                        .file_name()
                        .map(|name| OsStr::from_bytes(name.to_bytes()));
                    is_news |= name.is_none_or(|name| self.names.contains(name));
                }
                Err(_) if is_news => return Ok(()),
                Err(error) => return Err(error.into()),
            }
        };
        self.readiness.read(read).await?;
        self.renew();
        Ok(())
    }

    /// A watch belongs to an inode, so whatever has been replaced needs a new one.
    fn renew(&mut self) {
        let add = |path: &Path, flags| {
            // What does not exist is watched for in the directory above.
            let _ = inotify::add_watch(&self.inotify, path, flags | WatchFlags::MASK_ADD);
        };
        for ResolvedPath { links, end, .. } in self.paths.iter().map(|path| ResolvedPath::of(path))
        {
            for step in links.iter().chain([&end]) {
                let directories = Vec::from_iter(step.ancestors().skip(1));
                // From the top, so that one which is made meanwhile is seen either way.
                for directory in directories.into_iter().rev() {
                    add(
                        directory,
                        WatchFlags::CREATE | WatchFlags::MOVED_TO | WatchFlags::DELETE,
                    );
                }
                self.names.extend(step.iter().map(OsString::from));
            }
            // On the file itself, since in a container it is a mount, written by another path.
            add(&end, WatchFlags::CLOSE_WRITE);
        }
    }
}
