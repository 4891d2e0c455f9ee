//! Lets the async runtime wait for a descriptor that is read by ordinary system calls.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use fence_wire::channel::{Channel, readable};
use serde::Serialize;
use serde::de::DeserializeOwned;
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

/// A channel whose messages can be awaited.
pub struct AsyncChannel<Out, In> {
    pub channel: Channel<Out, In>,
    watch: Readiness,
}

impl<Out: Serialize, In: DeserializeOwned> AsyncChannel<Out, In> {
    pub fn new(channel: Channel<Out, In>) -> io::Result<Self> {
        Ok(Self {
            watch: Readiness::new(&channel)?,
            channel,
        })
    }

    /// Waits for a message without holding up the runtime's other tasks.
    pub async fn next(&self) -> io::Result<In> {
        Ok(self.next_with().await?.0)
    }

    pub async fn next_with(&self) -> io::Result<(In, Vec<OwnedFd>)> {
        let receive = || match readable([self.channel.as_fd()], Some(Duration::ZERO)) {
            [true] => self.channel.receive_with(),
            [false] => Err(io::ErrorKind::WouldBlock.into()),
        };
        self.watch.read(receive).await
    }
}
