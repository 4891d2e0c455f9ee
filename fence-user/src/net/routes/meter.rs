//! Counts the bytes of a connection, and ends it if a reload revokes it.

use std::io::{self, IoSlice};
use std::net::Shutdown;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::task::spawn_local;

use super::policy::Link;
use crate::net::http::Traffic;

/// hyper upgrades only a stream that is `Send`, and a [`Link`] is not. So a task of its own passes
/// the counts to the link.
pub struct Metered {
    stream: TcpStream,
    /// The bytes sent and received so far.
    totals: watch::Sender<Traffic>,
}

impl Metered {
    pub fn new(stream: TcpStream, link: Rc<dyn Link>) -> io::Result<Self> {
        let socket = socket2::SockRef::from(&stream).try_clone()?;
        let (totals, mut changes) = watch::channel(Traffic::default());
        spawn_local(async move {
            let count = async {
                let mut counted = Traffic::default();
                while changes.changed().await.is_ok() {
                    let total = *changes.borrow_and_update();
                    link.count(Traffic {
                        sent: total.sent - counted.sent,
                        received: total.received - counted.received,
                    });
                    counted = total;
                }
            };
            tokio::select! {
                () = count => {}
                () = link.revoked() => drop(socket.shutdown(Shutdown::Both)),
            }
        });
        Ok(Self { stream, totals })
    }

    fn sent(&self, written: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        let bytes = ready!(written)?;
        self.totals
            .send_modify(|totals| totals.sent += bytes as u64);
        Poll::Ready(Ok(bytes))
    }
}

impl AsyncRead for Metered {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        let bytes = (buffer.filled().len() - before) as u64;
        self.totals.send_modify(|totals| totals.received += bytes);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Metered {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write(context, bytes);
        self.sent(written)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write_vectored(context, slices);
        self.sent(written)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
