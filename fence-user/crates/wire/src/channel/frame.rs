//! One message on a Unix stream socket: four bytes of length, then JSON. Its descriptors travel with
//! the first byte.
//!
//! [`Outgoing`] and [`Incoming`] remember how far they have got, so that a caller who may not wait
//! can go on later.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::descriptor;

/// The most descriptors that the kernel passes in one message.
pub const MAX_FDS: usize = 253;
/// Room for the longest command line and environment that the kernel allows, written as JSON.
const MAX_BYTES: usize = 32 << 20;
const LENGTH_BYTES: usize = size_of::<u32>();
/// The buffer grows by at most this much for each read, so that a false length cannot force a large
/// allocation.
const READ_BYTES: usize = 64 << 10;

/// What to do when the other end is not ready.
#[derive(Clone, Copy, PartialEq)]
pub enum IfNotReady {
    Wait,
    /// Fail with `WouldBlock`.
    Fail,
}

/// A message that is being sent.
pub struct Outgoing {
    bytes: Vec<u8>,
    sent: usize,
    descriptors: Vec<OwnedFd>,
}

impl Outgoing {
    pub fn new(message: &impl Serialize) -> io::Result<Self> {
        let (json, descriptors) = descriptor::encode(message)?;
        if json.len() > MAX_BYTES {
            return Err(too_long());
        }
        let length = (json.len() as u32).to_ne_bytes();
        Ok(Self {
            bytes: [&length[..], &json].concat(),
            sent: 0,
            descriptors,
        })
    }

    /// Sends all that has not been sent yet. A short message takes one system call, so it arrives
    /// whole even if several processes share the socket.
    pub fn send(&mut self, socket: BorrowedFd, if_not_ready: IfNotReady) -> io::Result<()> {
        let mut flags = SendFlags::NOSIGNAL;
        flags.set(SendFlags::DONTWAIT, if_not_ready == IfNotReady::Fail);
        while self.sent < self.bytes.len() {
            self.sent += self.send_part(socket, flags)?;
            self.descriptors.clear();
        }
        Ok(())
    }

    fn send_part(&self, socket: BorrowedFd, flags: SendFlags) -> io::Result<usize> {
        let fds = Vec::from_iter(self.descriptors.iter().map(AsFd::as_fd));
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FDS))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !fds.is_empty() && !control.push(SendAncillaryMessage::ScmRights(&fds)) {
            return Err(too_many_descriptors());
        }
        let rest = [IoSlice::new(&self.bytes[self.sent..])];
        Ok(retry_on_intr(|| {
            sendmsg(socket, &rest, &mut control, flags)
        })?)
    }
}

/// A message that is being received.
#[derive(Default)]
pub struct Incoming {
    bytes: Vec<u8>,
    descriptors: Vec<OwnedFd>,
}

impl Incoming {
    /// Reads the rest of the message, and nothing beyond it. Fails with `UnexpectedEof` if the other
    /// end has closed, and with `InvalidData` if the message is not a `T`.
    pub fn receive<T: DeserializeOwned>(
        &mut self,
        socket: BorrowedFd,
        if_not_ready: IfNotReady,
    ) -> io::Result<T> {
        self.read_rest(socket, if_not_ready)?;
        let Self { bytes, descriptors } = std::mem::take(self);
        descriptor::decode(&bytes[LENGTH_BYTES..], descriptors)
    }

    fn read_rest(&mut self, socket: BorrowedFd, if_not_ready: IfNotReady) -> io::Result<()> {
        let mut flags = RecvFlags::CMSG_CLOEXEC;
        flags.set(RecvFlags::DONTWAIT, if_not_ready == IfNotReady::Fail);
        loop {
            let missing = self.expected_bytes()? - self.bytes.len();
            if missing == 0 {
                return Ok(());
            }
            self.read_part(socket, missing.min(READ_BYTES), flags)?;
        }
    }

    /// The size of the whole message, or of its length while that is incomplete.
    fn expected_bytes(&self) -> io::Result<usize> {
        let Some(&length) = self.bytes.first_chunk() else {
            return Ok(LENGTH_BYTES);
        };
        let length = u32::from_ne_bytes(length) as usize;
        if length > MAX_BYTES {
            return Err(too_long());
        }
        Ok(LENGTH_BYTES + length)
    }

    fn read_part(&mut self, socket: BorrowedFd, most: usize, flags: RecvFlags) -> io::Result<()> {
        let mut part = vec![0; most];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FDS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let into = &mut [IoSliceMut::new(&mut part)];
        let received = retry_on_intr(|| recvmsg(socket, into, &mut control, flags))?;
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(passed) = message {
                self.descriptors.extend(passed);
            }
        }
        if received.flags.contains(ReturnFlags::CTRUNC) {
            return Err(io::Error::other("too many open files: raise `ulimit -n`"));
        }
        if self.descriptors.len() > MAX_FDS {
            return Err(too_many_descriptors());
        }
        if received.bytes == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        self.bytes.extend(&part[..received.bytes]);
        Ok(())
    }
}

fn too_long() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "the message is too long")
}

fn too_many_descriptors() -> io::Error {
    let problem = "too many descriptors for one message";
    io::Error::new(io::ErrorKind::InvalidData, problem)
}
