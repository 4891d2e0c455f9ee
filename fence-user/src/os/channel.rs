//! The end of a channel for a task of the runtime. It never blocks the runtime, even if the peer
//! stops in the middle of a message or does not read.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::rc::Rc;

use fence_wire::channel::{Channel, IfNotReady, Incoming, Outgoing};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::net::unix::pipe;
use tokio::task::JoinHandle;

use super::readiness::Readiness;

/// The most messages that may wait for a peer that does not read.
const MAX_UNSENT: usize = 4096;

/// Sends `Out` and receives `In`. The socket's own blocking mode is left as it is.
pub struct AsyncChannel<Out, In> {
    channel: Channel<Out, In>,
    readiness: Readiness,
    incoming: RefCell<Incoming>,
    unsent: Rc<Unsent>,
    /// The task that sends what [`Self::post`] could not.
    sender: RefCell<Option<JoinHandle<io::Result<()>>>>,
}

impl<Out: Serialize, In: DeserializeOwned> AsyncChannel<Out, In> {
    /// Call it inside the runtime.
    pub fn new(channel: Channel<Out, In>) -> io::Result<Self> {
        Ok(Self {
            readiness: Readiness::new(&channel)?,
            channel,
            incoming: RefCell::default(),
            unsent: Rc::default(),
            sender: RefCell::default(),
        })
    }

    /// Waits for a message. If it is cancelled, as by `select!`, the next call goes on from there.
    pub async fn receive(&self) -> io::Result<In> {
        self.readiness.read(|| self.try_receive()).await
    }

    /// Fails with `WouldBlock` unless a whole message has arrived.
    pub fn try_receive(&self) -> io::Result<In> {
        let mut incoming = self.incoming.borrow_mut();
        incoming.receive(self.as_fd(), IfNotReady::Fail)
    }

    /// Waits until the socket has taken the whole message. If it is cancelled, the next send
    /// completes this message first.
    pub async fn send(&self, message: &Out) -> io::Result<()> {
        self.unsent.push(message)?;
        self.flush().await
    }

    /// Waits until the socket has taken every message that was posted.
    pub async fn flush(&self) -> io::Result<()> {
        match self.unsent.flush(self.as_fd()) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                self.unsent.clone().wait_and_flush(self.writer()?).await
            }
            result => result,
        }
    }

    /// Sends without waiting. What the socket does not take at once is sent in the background, for as
    /// long as this channel exists.
    pub fn post(&self, message: &Out) -> io::Result<()> {
        self.unsent.push(message)?;
        match self.unsent.flush(self.as_fd()) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            result => return result,
        }
        let mut sender = self.sender.borrow_mut();
        if sender.as_ref().is_none_or(JoinHandle::is_finished) {
            let sending = self.unsent.clone().wait_and_flush(self.writer()?);
            *sender = Some(tokio::task::spawn_local(sending));
        }
        Ok(())
    }

    /// As in [`Readiness`], tokio's pipe type stands in for any descriptor.
    fn writer(&self) -> io::Result<pipe::Sender> {
        pipe::Sender::from_owned_fd_unchecked(self.as_fd().try_clone_to_owned()?)
    }
}

impl<Out, In> AsFd for AsyncChannel<Out, In> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }
}

impl<Out, In> Drop for AsyncChannel<Out, In> {
    fn drop(&mut self) {
        if let Some(sender) = self.sender.take() {
            sender.abort();
        }
    }
}

/// The messages that the socket has not taken yet, oldest first.
#[derive(Default)]
struct Unsent(RefCell<VecDeque<Outgoing>>);

impl Unsent {
    fn push(&self, message: &impl Serialize) -> io::Result<()> {
        let mut messages = self.0.borrow_mut();
        if messages.len() >= MAX_UNSENT {
            return Err(io::Error::other("the other process does not read"));
        }
        messages.push_back(Outgoing::new(message)?);
        Ok(())
    }

    async fn wait_and_flush(self: Rc<Self>, socket: pipe::Sender) -> io::Result<()> {
        loop {
            socket.writable().await?;
            match socket.try_io(|| self.flush(socket.as_fd())) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                result => return result,
            }
        }
    }

    /// Sends as much as the socket takes now.
    fn flush(&self, socket: BorrowedFd) -> io::Result<()> {
        let mut messages = self.0.borrow_mut();
        while let Some(oldest) = messages.front_mut() {
            if let Err(error) = oldest.send(socket, IfNotReady::Fail) {
                if error.kind() != io::ErrorKind::WouldBlock {
                    // Close the descriptors in these messages, which nobody will receive.
                    messages.clear();
                }
                return Err(error);
            }
            messages.pop_front();
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use fence_wire::channel;

    use super::*;
    use crate::os::runtime::run_tasks;

    /// Whether `future` is still waiting after the runtime has had some turns.
    async fn is_waiting(future: impl Future) -> bool {
        let turns = async {
            for _ in 0..10 {
                tokio::task::yield_now().await;
            }
        };
        tokio::select! { _ = future => false, () = turns => true }
    }

    #[tokio::test]
    async fn half_a_message_blocks_nothing_and_is_not_lost() {
        let (peer, ours) = channel::one_way::<String>().unwrap();
        let ours = AsyncChannel::new(ours).unwrap();
        let frame = [&7_u32.to_ne_bytes()[..], b"\"hello\""].concat();
        for part in [&frame[..2], &frame[2..6]] {
            peer.stream().write_all(part).unwrap();
            assert!(is_waiting(ours.receive()).await);
        }
        peer.stream().write_all(&frame[6..]).unwrap();
        assert_eq!(ours.receive().await.unwrap(), "hello");
    }

    #[test]
    fn a_peer_that_does_not_read_blocks_nothing_and_later_gets_whole_messages() {
        let test = async {
            let (ours, peer) = channel::one_way::<String>()?;
            let ours = AsyncChannel::new(ours)?;
            let long = "x".repeat(4 << 20);
            assert!(is_waiting(ours.send(&long)).await);
            ours.post(&"last".into())?;

            let read = move || [peer.receive(), peer.receive()].map(Result::unwrap);
            let received = tokio::task::spawn_blocking(read).await?;
            assert!(received == [long, "last".into()]);
            Ok(())
        };
        run_tasks(test).unwrap();
    }
}
