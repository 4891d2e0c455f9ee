//! Lets the runtime watch a descriptor.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// Says when a descriptor can be read.
pub struct Watch(AsyncFd<OwnedFd>);

impl Watch {
    pub fn new(fd: impl AsFd) -> io::Result<Self> {
        let copy = fd.as_fd().try_clone_to_owned()?;
        // SAFETY: the watch owns its copy, and gives no way to close or replace it.
        Ok(Self(unsafe {
            AsyncFd::register_with_interest(copy, Interest::READABLE)
        }?))
    }

    /// Calls `read` whenever there may be something to read, until it does not say `WouldBlock`.
    pub async fn read<T>(&self, mut read: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        self.0.async_io(Interest::READABLE, |_| read()).await
    }

    /// Waits for the next wake-up.
    pub async fn woken(&self) -> io::Result<()> {
        self.0.readable().await.map(|mut ready| ready.clear_ready())
    }
}
