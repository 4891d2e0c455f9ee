//! One side of a plain HTTP exchange, lent to hyper.
//!
//! The proxy keeps its own access to the stream, for what hyper cannot do: to pass on an interim
//! response or the client's EOF, and to close with a reset.

use std::cell::Cell;
use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::{Frame, Incoming, SizeHint};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::Notify;

use crate::net::http::Traffic;

pub struct Socket<'a> {
    stream: &'a TcpStream,
    peer: Peer<'a>,
    has_written: Cell<bool>,
    /// Whether hyper has taken all of the [`Outgoing`] body. It may not have written it yet.
    is_body_taken: Rc<Cell<bool>>,
    message_written: Notify,
}

pub enum Peer<'a> {
    Client,
    Server { count: &'a dyn Fn(Traffic) },
}

/// The body of the one message that hyper writes to a [`Socket`]. It has no trailers.
pub struct Outgoing {
    source: Incoming,
    is_taken: Rc<Cell<bool>>,
}

impl<'a> Socket<'a> {
    pub fn new(stream: &'a TcpStream, peer: Peer<'a>) -> Self {
        Self {
            stream,
            peer,
            has_written: Cell::new(false),
            is_body_taken: Rc::default(),
            message_written: Notify::new(),
        }
    }

    pub fn outgoing(&self, source: Incoming) -> Outgoing {
        Outgoing {
            source,
            is_taken: Rc::clone(&self.is_body_taken),
        }
    }

    /// Completes once the kernel has all of the message with the [`Outgoing`] body.
    pub async fn message_written(&self) {
        self.message_written.notified().await;
    }

    fn count(&self, traffic: Traffic) {
        if let Peer::Server { count } = self.peer {
            count(traffic);
        }
    }

    fn is_server(&self) -> bool {
        matches!(self.peer, Peer::Server { .. })
    }
}

impl AsyncRead for &Socket<'_> {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        // A busy server may answer before it has read the request, which hyper takes for an error.
        // The request is queued already, so hyper writes it when it is next polled.
        if self.is_server() && !self.has_written.get() {
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        loop {
            ready!(self.stream.poll_read_ready(context))?;
            match self.stream.try_read_buf(buffer) {
                Ok(length) => {
                    self.count(Traffic::received(length));
                    return Poll::Ready(Ok(()));
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(error) => return Poll::Ready(Err(error)),
            }
        }
    }
}

impl AsyncWrite for &Socket<'_> {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.has_written.set(true);
        loop {
            ready!(self.stream.poll_write_ready(context))?;
            match self.stream.try_write_vectored(slices) {
                Ok(length) => {
                    self.count(Traffic::sent(length));
                    return Poll::Ready(Ok(length));
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                // A server may answer and hang up without reading all of the request. Discard the
                // rest, since after an error hyper would not read that answer.
                Err(_) if self.is_server() => {
                    return Poll::Ready(Ok(slices.iter().map(|slice| slice.len()).sum()));
                }
                Err(error) => return Poll::Ready(Err(error)),
            }
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    /// hyper flushes whenever it has written all that it has buffered.
    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.is_body_taken.take() {
            self.message_written.notify_one();
        }
        Poll::Ready(Ok(()))
    }

    /// Does nothing: the proxy decides how the stream is closed.
    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

impl hyper::body::Body for Outgoing {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let frame = Pin::new(&mut self.source).poll_frame(context);
        frame.map_ok(|frame| Frame::data(frame.into_data().unwrap_or_default()))
    }

    fn is_end_stream(&self) -> bool {
        self.source.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.source.size_hint()
    }
}

impl Drop for Outgoing {
    fn drop(&mut self) {
        self.is_taken.set(true);
    }
}
