//! Lets the async runtime wait for a descriptor that is read by ordinary system calls.

use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use fence_helper::channel::{Channel, readable};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::net::unix::pipe::Receiver;

/// Says when a descriptor can be read. tokio's pipe type is its one safe way to register any descriptor.
pub struct Watch(Receiver);

impl Watch {
    pub fn new(fd: impl AsFd) -> io::Result<Self> {
        Receiver::from_owned_fd_unchecked(fd.as_fd().try_clone_to_owned()?).map(Self)
    }

    /// Calls `read` whenever there may be something to read, until it does not say `WouldBlock`.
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
        // `WouldBlock` is how tokio is told to wait for another.
        let _ = self
            .0
            .try_io(|| Err::<(), _>(io::ErrorKind::WouldBlock.into()));
        Ok(())
    }
}

/// A channel that the runtime watches.
pub struct Watched<Out, In> {
    pub channel: Channel<Out, In>,
    watch: Watch,
}

impl<Out: Serialize, In: DeserializeOwned> Watched<Out, In> {
    pub fn new(channel: Channel<Out, In>) -> io::Result<Self> {
        Ok(Self {
            watch: Watch::new(&channel)?,
            channel,
        })
    }

    /// Waits for a message without holding up the runtime's other tasks.
    pub async fn next(&self) -> io::Result<In> {
        let receive = || match readable([self.channel.as_fd()], Some(Duration::ZERO)) {
            [true] => self.channel.receive(),
            [false] => Err(io::ErrorKind::WouldBlock.into()),
        };
        self.watch.read(receive).await
    }
}
