//! Closes descriptors without waiting for the kernel.
//!
//! Closing fanotify or inotify takes the kernel up to tens of milliseconds, which would delay the end of every
//! run. So the last references are left in a socket that only its own queue holds open. The kernel collects
//! that when another socket closes, and from Linux 6.9 does so on a thread of its own.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use crate::channel::{self, Fd, Receiver, Sender};

/// Holds copies of some descriptors. Close the originals, and then drop this.
pub struct SlowClose {
    // The receiver must be closed first, so that closing the sender starts the collection.
    _receiver: Receiver<Vec<Fd>>,
    _sender: Sender<Vec<Fd>>,
}

impl SlowClose {
    pub fn of<'a>(descriptors: impl IntoIterator<Item = BorrowedFd<'a>>) -> io::Result<Self> {
        let (sender, receiver) = channel::one_way()?;
        let mut held = vec![Fd::copy_of(receiver.as_fd())?];
        for descriptor in descriptors {
            held.push(Fd::copy_of(descriptor)?);
        }
        sender.send(&held)?;
        Ok(Self {
            _receiver: receiver,
            _sender: sender,
        })
    }
}
