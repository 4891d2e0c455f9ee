//! Sends each event to systemd's journal, as an entry with fields of its own.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixDatagram;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::Duration;

use fence_core::receipt::{Event, Mode};
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};

use super::journal_entry::fields;
use crate::os::line_writer::spawn_without_signals;

const SOCKET: &str = "/run/systemd/journal/socket";
/// The most entries that wait for a slow journal. Later ones are dropped.
const MAX_QUEUED: usize = 4096;
const TIMEOUT: Duration = Duration::from_secs(2);

pub struct Journal {
    mode: Mode,
    queue: SyncSender<Vec<u8>>,
    /// Brings the number of entries that could not be sent, once the queue is closed and empty.
    failures: Receiver<u64>,
    dropped: u64,
}

impl Journal {
    /// Starts a thread.
    pub fn connect(mode: Mode) -> io::Result<Self> {
        let socket = UnixDatagram::unbound()?;
        socket.connect(SOCKET)?;
        socket.set_write_timeout(Some(TIMEOUT))?;
        let (queue, entries) = mpsc::sync_channel::<Vec<u8>>(MAX_QUEUED);
        let (to_failures, failures) = mpsc::channel();
        spawn_without_signals(move || {
            let failed = entries.iter().filter(|entry| send(&socket, entry).is_err());
            let _ = to_failures.send(failed.count() as u64);
        })?;
        Ok(Self {
            mode,
            queue,
            failures,
            dropped: 0,
        })
    }

    /// `line` is the event's JSON.
    pub fn write(&mut self, event: &Event, line: &str) {
        let mut entry = Vec::new();
        for (name, value) in fields(event, line, self.mode) {
            // The form with a length takes any value, so no text of the job's can start a field.
            entry.extend(name.as_bytes());
            entry.push(b'\n');
            entry.extend((value.len() as u64).to_le_bytes());
            entry.extend(value.as_bytes());
            entry.push(b'\n');
        }
        if self.queue.try_send(entry).is_err() {
            self.dropped += 1;
        }
    }

    /// Returns a message if the journal did not get every event.
    pub fn close(self) -> Option<String> {
        drop(self.queue);
        match self
            .failures
            .recv_timeout(TIMEOUT)
            .map(|failed| failed + self.dropped)
        {
            Ok(0) => None,
            Ok(lost) => Some(format!(
                "the journal lacks {lost} events, as it did not keep up"
            )),
            Err(_) => Some("the journal may lack the last events, as it did not keep up".into()),
        }
    }
}

/// An entry that is too large for a datagram goes in a sealed file.
fn send(socket: &UnixDatagram, entry: &[u8]) -> io::Result<()> {
    match socket.send(entry) {
        Err(error) if error.raw_os_error() == Some(libc::EMSGSIZE) => {}
        sent => return sent.map(drop),
    }
    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    let mut file = File::from(memfd_create("entry", flags)?);
    file.write_all(entry)?;
    fcntl_add_seals(
        &file,
        SealFlags::SEAL | SealFlags::SHRINK | SealFlags::GROW | SealFlags::WRITE,
    )?;
    fence_sys::socket::send_with_files(socket.as_fd(), &[], &[file.as_fd()])
}
