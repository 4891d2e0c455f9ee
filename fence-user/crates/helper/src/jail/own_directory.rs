//! `/run/fence` as the job sees it: its record, and sockets that fence provides.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};

/// The events of the job's own run, read-only.
pub const JAIL_EVENTS: &str = "/run/fence/events.jsonl";
/// The job may connect to every socket in here.
pub const SOCKETS: &str = "/run/fence/sockets";
/// Stands in for the service manager's.
pub const NOTIFY_SOCKET: &str = "/run/fence/sockets/notify";

/// The place for one listed socket, once its service has restarted.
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

/// Fills [`SOCKETS`], and returns the socket on which the job's notifications arrive.
pub(super) fn add_sockets(slots: u16, notify: bool) -> io::Result<Option<UnixDatagram>> {
    fs::create_dir(SOCKETS)?;
    for slot in (0..slots.into()).map(SocketSlot) {
        File::create_new(slot.socket())?;
        symlink(slot.socket(), slot.link())?;
    }
    notify
        .then(|| UnixDatagram::bind(NOTIFY_SOCKET))
        .transpose()
}
