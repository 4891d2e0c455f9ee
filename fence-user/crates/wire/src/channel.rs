//! Typed messages and descriptors between fence's processes. A message is a length, then JSON.

use std::io::{self, IoSlice, IoSliceMut, Read};
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, send, sendmsg,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The most descriptors that the kernel passes in one message.
pub const MAX_FDS: usize = 253;
/// Room for the longest command line and environment that the kernel allows, written as JSON.
const MAX_BYTES: u64 = 32 << 20;

/// One end of a stream that sends `Out` and receives `In`.
pub struct Channel<Out, In> {
    stream: UnixStream,
    types: PhantomData<fn(Out) -> In>,
}

/// Two connected ends.
pub fn pair<A, B>() -> io::Result<(Channel<A, B>, Channel<B, A>)> {
    let (near, far) = UnixStream::pair()?;
    Ok((near.into(), far.into()))
}

impl<Out: Serialize, In: DeserializeOwned> Channel<Out, In> {
    pub fn send(&self, message: &Out) -> io::Result<()> {
        self.send_with(message, &[])
    }

    pub fn send_with(&self, message: &Out, fds: &[BorrowedFd]) -> io::Result<()> {
        let body = serde_json::to_vec(message)?;
        let frame = [&(body.len() as u32).to_ne_bytes()[..], &body].concat();
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FDS))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !fds.is_empty() && !control.push(SendAncillaryMessage::ScmRights(fds)) {
            return Err(io::Error::other("too many descriptors for one message"));
        }
        let whole = [IoSlice::new(&frame)];
        let mut sent = retry_on_intr(|| sendmsg(self, &whole, &mut control, SendFlags::NOSIGNAL))?;
        while sent < frame.len() {
            sent += retry_on_intr(|| send(self, &frame[sent..], SendFlags::NOSIGNAL))?;
        }
        Ok(())
    }

    /// Waits for a message. Fails if the other end has closed.
    pub fn receive(&self) -> io::Result<In> {
        self.receive_with().map(|(message, _)| message)
    }

    pub fn receive_with(&self) -> io::Result<(In, Vec<OwnedFd>)> {
        let mut length = [0; 4];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FDS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let into = &mut [IoSliceMut::new(&mut length)];
        let got = retry_on_intr(|| recvmsg(self, into, &mut control, RecvFlags::CMSG_CLOEXEC))?;
        let mut fds = Vec::new();
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(passed) = message {
                fds.extend(passed);
            }
        }
        if got.flags.contains(ReturnFlags::CTRUNC) {
            return Err(io::Error::other("too many open files: raise `ulimit -n`"));
        }
        (&self.stream).read_exact(&mut length[got.bytes..])?;
        let length = u32::from_ne_bytes(length).into();
        if length > MAX_BYTES {
            return Err(io::Error::other("the message is too long"));
        }
        // Grow the buffer as data arrives, so that a false length cannot force a large allocation.
        let mut body = Vec::new();
        (&self.stream).take(length).read_to_end(&mut body)?;
        Ok((serde_json::from_slice(&body)?, fds))
    }
}

impl<Out, In> Channel<Out, In> {
    /// Reuses the stream with different message types.
    pub fn retype<A, B>(self) -> Channel<A, B> {
        self.stream.into()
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_message_arrives_whole_with_its_descriptors() {
        let (near, far) = pair::<Vec<u8>, ()>().unwrap();
        let sender =
            std::thread::spawn(move || near.send_with(&vec![7; 1 << 20], &[io::stdin().as_fd()]));
        let (message, fds) = far.receive_with().unwrap();
        assert_eq!((message, fds.len()), (vec![7; 1 << 20], 1));
        sender.join().unwrap().unwrap();
        assert_eq!(
            far.receive().unwrap_err().kind(),
            io::ErrorKind::UnexpectedEof
        );
    }
}
