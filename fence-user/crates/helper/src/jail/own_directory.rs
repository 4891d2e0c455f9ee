//! Makes the sockets in the job's `/run/fence`.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::symlink;
use std::os::unix::net::{UnixDatagram, UnixListener};
use std::path::{Path, PathBuf};

use fence_wire::jail_paths::{GH_SOCKET, NOTIFY_SOCKET, SOCKETS};

/// A mount point reserved for one allowed Unix socket. If its service restarts, the new socket is
/// mounted here.
#[derive(Clone, Copy)]
pub struct SocketSlot(pub usize);

impl SocketSlot {
    pub fn socket(self) -> PathBuf {
        Path::new(SOCKETS).join(self.0.to_string())
    }

    /// A symlink to [`Self::socket`].
    pub fn link(self) -> PathBuf {
        self.socket().with_extension("link")
    }
}

/// Creates [`SOCKETS`] with its slots. With `notify`, also binds and returns [`NOTIFY_SOCKET`].
pub(super) fn add_sockets(slots: u16, notify: bool) -> io::Result<Option<UnixDatagram>> {
    fs::create_dir(SOCKETS)?;
    for slot in (0..slots.into()).map(SocketSlot) {
        File::create_new(slot.socket())?;
        symlink(slot.socket(), slot.link())?;
    }
    if !notify {
        return Ok(None);
    }
    UnixDatagram::bind(NOTIFY_SOCKET).map(Some)
}

pub(super) fn listen_for_gh() -> io::Result<UnixListener> {
    UnixListener::bind(GH_SOCKET)
}
