//! Lets the async runtime wait for a descriptor that is read by ordinary system calls.

use std::io;
use std::os::fd::AsFd;

use tokio::net::unix::pipe::Receiver;

/// Waits for a descriptor to become readable. It wraps tokio's pipe type, which is tokio's only
/// safe way to register an arbitrary descriptor.
pub struct Readiness(Receiver);

impl Readiness {
    pub fn new(fd: impl AsFd) -> io::Result<Self> {
        Receiver::from_owned_fd_unchecked(fd.as_fd().try_clone_to_owned()?).map(Self)
    }

    /// Calls `read` whenever the descriptor may be readable, until it returns other than
    /// `WouldBlock`.
    pub async fn read<T>(&self, mut read: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        loop {
            self.0.readable().await?;
            // Yields now and then, so that a descriptor that is always ready starves no other task.
            tokio::task::coop::consume_budget().await;
            match self.0.try_io(&mut read) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                result => return result,
            }
        }
    }

    /// Waits for the next wake-up.
    pub async fn woken(&self) -> io::Result<()> {
        self.0.readable().await?;
        // Returning `WouldBlock` clears tokio's readiness flag, so that the next call waits.
        let _ = self
            .0
            .try_io(|| Err::<(), _>(io::ErrorKind::WouldBlock.into()));
        Ok(())
    }
}
