//! Waits for a path to change, including through a symlink or a parent directory.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use fence_wire::slow_close::SlowClose;
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

use super::readiness::Readiness;
use super::resolved_path::ResolvedPath;

pub struct PathWatch {
    paths: Vec<PathBuf>,
    inotify: OwnedFd,
    readiness: Readiness,
    /// The components of the paths. Events for other names in the same directories are ignored.
    names: HashSet<OsString>,
    /// Set when the watch is dropped. Declared last, so that it outlives `inotify`.
    closing: Option<SlowClose>,
}

impl Drop for PathWatch {
    fn drop(&mut self) {
        // After a failure, closing only takes longer.
        self.closing = SlowClose::of([self.inotify.as_fd()]).ok();
    }
}

impl PathWatch {
    pub fn new(paths: Vec<PathBuf>) -> io::Result<Self> {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        let mut watch = Self {
            readiness: Readiness::new(&inotify)?,
            paths,
            inotify,
            names: HashSet::new(),
            closing: None,
        };
        watch.renew();
        Ok(watch)
    }

    /// Returns once a path may have changed. Any later change makes the next call return.
    pub async fn changed(&mut self) -> io::Result<()> {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(&self.inotify, &mut buffer);
        let mut is_relevant = false;
        let read = || loop {
            match events.next() {
                Ok(event) => {
                    let name = event
                        .file_name()
                        .map(|name| OsStr::from_bytes(name.to_bytes()));
                    is_relevant |= name.is_none_or(|name| self.names.contains(name));
                }
                Err(_) if is_relevant => return Ok(()),
                Err(error) => return Err(error.into()),
            }
        };
        self.readiness.read(read).await?;
        self.renew();
        Ok(())
    }

    /// Adds the watches again. An inotify watch is on an inode, so a replaced file needs a new one.
    fn renew(&mut self) {
        let add = |path: &Path, flags| {
            // Ignore errors: if the path is missing, the watch on its parent sees it appear.
            let _ = inotify::add_watch(&self.inotify, path, flags | WatchFlags::MASK_ADD);
        };
        for ResolvedPath { links, end, .. } in self.paths.iter().map(|path| ResolvedPath::of(path))
        {
            for step in links.iter().chain([&end]) {
                let directories = Vec::from_iter(step.ancestors().skip(1));
                // Go top-down, so that a directory created meanwhile is either watched or reported
                // by its parent.
                for directory in directories.into_iter().rev() {
                    add(
                        directory,
                        WatchFlags::CREATE | WatchFlags::MOVED_TO | WatchFlags::DELETE,
                    );
                }
                self.names.extend(step.iter().map(OsString::from));
            }
            // Watch the file itself too: in a container it is a bind mount, written through another
            // path.
            add(&end, WatchFlags::CLOSE_WRITE);
        }
    }
}
