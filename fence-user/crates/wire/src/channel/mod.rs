//! A socket between two of fence's processes, with one type of message in each direction.
//!
//! A message can hold descriptors ([`Fd`]) and the ends of other channels. So an exchange
//! that needs other types gets a channel of its own.

mod descriptor;
mod frame;

use std::io;
use std::marker::PhantomData;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use rustix::net::{AddressFamily, SocketType, sockopt};
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub use descriptor::Fd;
pub use frame::{IfNotReady, Incoming, MAX_FDS, Outgoing};

/// One end of a stream that sends `Out` and receives `In`.
pub struct Channel<Out, In> {
    stream: UnixStream,
    types: PhantomData<fn(Out) -> In>,
}

/// The message type of a direction in which nothing is sent.
#[derive(Debug, Serialize, Deserialize)]
pub enum Nothing {}

/// The end that only sends, such as the one that a request carries for its answer.
pub type Sender<T> = Channel<T, Nothing>;
/// The end that only receives.
pub type Receiver<T> = Channel<Nothing, T>;

/// Two connected ends.
pub fn pair<A, B>() -> io::Result<(Channel<A, B>, Channel<B, A>)> {
    let (near, far) = UnixStream::pair()?;
    Ok((near.into(), far.into()))
}

/// Two connected ends, for messages in one direction.
pub fn one_way<T>() -> io::Result<(Sender<T>, Receiver<T>)> {
    pair()
}

impl<Out: Serialize, In: DeserializeOwned> Channel<Out, In> {
    /// Waits until the socket has taken the whole message.
    pub fn send(&self, message: &Out) -> io::Result<()> {
        Outgoing::new(message)?.send(self.as_fd(), IfNotReady::Wait)
    }

    /// Sends a short message, or fails with `WouldBlock` if the socket is full.
    pub fn try_send(&self, message: &Out) -> io::Result<()> {
        Outgoing::new(message)?.send(self.as_fd(), IfNotReady::Fail)
    }

    /// Waits for a message. Fails if the other end has closed.
    pub fn receive(&self) -> io::Result<In> {
        Incoming::default().receive(self.as_fd(), IfNotReady::Wait)
    }

    /// Receives a short message, or fails with `WouldBlock`. After a failure, part of a message may be lost.
    pub fn try_receive(&self) -> io::Result<In> {
        Incoming::default().receive(self.as_fd(), IfNotReady::Fail)
    }
}

impl<Out, In> Channel<Out, In> {
    /// A second handle on the same end.
    pub fn try_clone(&self) -> io::Result<Self> {
        self.stream.try_clone().map(Self::from)
    }

    pub fn stream(&self) -> &UnixStream {
        &self.stream
    }
}

/// Waits until one of `fds` can be read or is closed, and says which.
pub fn readable<const N: usize>(fds: [BorrowedFd; N], limit: Option<Duration>) -> [bool; N] {
    let mut polled = fds.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
    let limit = limit.and_then(|limit| Timespec::try_from(limit).ok());
    // If `poll` fails, no descriptor is reported as ready and the caller tries again.
    let _ = retry_on_intr(|| poll(&mut polled, limit.as_ref()));
    polled.map(|fd| !fd.revents().is_empty())
}

impl<Out, In> From<UnixStream> for Channel<Out, In> {
    fn from(stream: UnixStream) -> Self {
        Self {
            stream,
            types: PhantomData,
        }
    }
}

impl<Out, In> AsFd for Channel<Out, In> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }
}

impl<Out, In> AsRawFd for Channel<Out, In> {
    fn as_raw_fd(&self) -> RawFd {
        self.stream.as_raw_fd()
    }
}

impl<Out, In> Serialize for Channel<Out, In> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        descriptor::serialize(self.as_fd(), serializer)
    }
}

impl<'de, Out, In> Deserialize<'de> for Channel<Out, In> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Fd(socket) = Fd::deserialize(deserializer)?;
        // Otherwise a sender could have a more privileged process write to, say, a netlink socket.
        let is_unix_stream = sockopt::socket_domain(&socket) == Ok(AddressFamily::UNIX)
            && sockopt::socket_type(&socket) == Ok(SocketType::STREAM);
        if !is_unix_stream {
            return Err(D::Error::custom("a channel must be a Unix stream socket"));
        }
        Ok(UnixStream::from(socket).into())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::unix::net::UnixDatagram;

    use super::*;

    #[test]
    fn a_long_message_arrives_whole_with_its_descriptors() {
        let (near, far) = one_way::<(Vec<u8>, Fd)>().unwrap();
        let (reader, writer) = io::pipe().unwrap();
        let sender = std::thread::spawn(move || near.send(&(vec![7; 1 << 20], Fd(writer.into()))));
        let (bytes, Fd(writer)) = far.receive().unwrap();
        assert_eq!(bytes, vec![7; 1 << 20]);
        sender.join().unwrap().unwrap();
        std::fs::File::from(writer).write_all(b"hello").unwrap();
        assert_eq!(io::read_to_string(reader).unwrap(), "hello");
        assert_eq!(
            far.receive().unwrap_err().kind(),
            io::ErrorKind::UnexpectedEof
        );
    }

    #[test]
    fn a_request_carries_the_channel_for_its_answer() {
        let (client, server) = one_way::<Sender<u32>>().unwrap();
        let (answer_to, answer) = one_way().unwrap();
        client.send(&answer_to).unwrap();
        server.receive().unwrap().send(&7).unwrap();
        assert_eq!(answer.receive().unwrap(), 7);
    }

    #[test]
    fn only_a_unix_stream_socket_is_taken_for_a_channel() {
        let (near, far) = UnixStream::pair().unwrap();
        let client = Sender::<Fd>::from(near);
        let server = Receiver::<Sender<u32>>::from(far);
        let datagrams = UnixDatagram::unbound().unwrap();
        for other in [datagrams.into(), io::pipe().unwrap().1.into()] {
            client.send(&Fd(other)).unwrap();
            let error = server.receive().err().unwrap();
            assert_eq!(error.kind(), io::ErrorKind::InvalidData);
        }
    }
}
