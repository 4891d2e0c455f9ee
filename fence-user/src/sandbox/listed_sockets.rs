//! Keeps a listed Unix socket reachable by the job when its service restarts and recreates it.
//!
//! The supervisor runs this code during the run. If root started it, its file reader does.

use std::fs::File;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use fence_sys::netlink::sockets::unix_names;
use fence_wire::channel::{Fd, Nothing, Sender};
use fence_wire::helper::Remount;
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};

use crate::os::channel::AsyncChannel;
use crate::os::path_watch::PathWatch;
use crate::os::resolved_path::can_change;

/// The file appears a moment before the kernel lists the socket under its name.
const BIND_DELAY: Duration = Duration::from_millis(5);

#[derive(Default)]
pub struct ListedSockets {
    /// The real path of each socket, and the socket file that the job currently sees there.
    sockets: Vec<(PathBuf, Option<File>)>,
    /// The names that the listed sockets were bound to at the start.
    names: Vec<Vec<u8>>,
    /// `None` until the job's programs are loaded.
    helper: Option<Sender<Remount>>,
}

impl ListedSockets {
    /// Call this before the jail is built, so that no restart is missed.
    pub fn new(paths: Vec<PathBuf>, names: Vec<Vec<u8>>) -> Self {
        let with_file = |path: PathBuf| {
            let file = open(&path);
            (path, file)
        };
        Self {
            sockets: paths.into_iter().map(with_file).collect(),
            names,
            helper: None,
        }
    }

    pub fn names(&self) -> &[Vec<u8>] {
        &self.names
    }

    pub fn remount_through(&mut self, helper: Sender<Remount>) {
        self.helper = Some(helper);
    }

    pub fn descriptors(&self) -> impl Iterator<Item = RawFd> {
        let files = self
            .sockets
            .iter()
            .filter_map(|(_, file)| Some(file.as_ref()?.as_raw_fd()));
        files.chain(self.helper.as_ref().map(AsRawFd::as_raw_fd))
    }

    /// Has the helper mount each socket again whenever it is recreated. Returns at once if no
    /// socket is listed, and otherwise only on failure.
    pub async fn follow(mut self) -> Result<()> {
        if self.sockets.is_empty() {
            return Ok(());
        }
        let helper = self.helper.take().context("the job has no helper")?;
        let followed = self.remount_each_time(AsyncChannel::new(helper)?).await;
        followed.context("a listed socket will stay closed if its service restarts")
    }

    async fn remount_each_time(&mut self, helper: AsyncChannel<Remount, Nothing>) -> Result<()> {
        let mut watch =
            PathWatch::new(self.sockets.iter().map(|(path, _)| path.clone()).collect())?;
        loop {
            for (slot, (path, known)) in self.sockets.iter_mut().enumerate() {
                let Some(new) = open(path) else { continue };
                if known.as_ref().map(identity) != Some(identity(&new))
                    && belongs_to_service(path, &new, &self.names)?
                {
                    let path = path.clone().into();
                    let socket = Fd::copy_of(&new)?;
                    helper.send(&Remount { slot, path, socket }).await?;
                    *known = Some(new);
                }
            }
            watch.changed().await?;
            tokio::time::sleep(BIND_DELAY).await;
        }
    }
}

/// Opens the socket file without following symlinks, which the job might have planted.
fn open(path: &Path) -> Option<File> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let file =
        File::from(openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS).ok()?);
    file.metadata()
        .ok()?
        .file_type()
        .is_socket()
        .then_some(file)
}

fn identity(file: &File) -> Option<(u64, u64)> {
    file.metadata().ok().map(|file| (file.dev(), file.ino()))
}

/// Whether `socket` really belongs to the listed service. If the job can write to a parent
/// directory, it could have moved or linked another host socket to `path`. Such a socket is
/// recognised by having been bound to a different name.
fn belongs_to_service(path: &Path, socket: &File, listed: &[Vec<u8>]) -> Result<bool> {
    if !path.ancestors().skip(1).any(can_change) {
        return Ok(true);
    }
    let is_listed =
        |name: &Vec<u8>| listed.contains(name) || path.as_os_str().as_encoded_bytes() == name;
    Ok(unix_names(socket.metadata()?.ino())?.iter().any(is_listed))
}
