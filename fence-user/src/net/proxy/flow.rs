//! Moves bytes between a client and its server, for as long as that is allowed.

use std::cell::{Cell, RefCell};
use std::io::{self, ErrorKind};
use std::time::Duration;

use bytemuck::Zeroable;
use fence_common::address::{Address, TCP, Target};
use fence_common::first_bytes::{FirstBytes, Step};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, sleep_until};

use super::policy::ConnectionPolicy;
use crate::net::http::Traffic;

/// A connection that moves no byte either way for this long is ended.
const IDLE: Duration = Duration::from_secs(15 * 60);

/// The traffic of one connection.
pub struct Flow<'a, P> {
    connection: &'a P,
    check: RefCell<NameCheck<'a, P>>,
    moved_at: Cell<Instant>,
}

impl<'a, P: ConnectionPolicy> Flow<'a, P> {
    /// `port` is the server's.
    pub fn new(connection: &'a P, port: u16) -> Self {
        Self {
            connection,
            check: NameCheck::new(connection, port).into(),
            moved_at: Instant::now().into(),
        }
    }

    /// Runs `work` until it is done, falls idle or is revoked.
    pub async fn guard<T, E: From<io::Error>>(
        &self,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        let idle = async {
            while self.moved_at.get().elapsed() < IDLE {
                sleep_until(self.moved_at.get() + IDLE).await;
            }
        };
        tokio::select! {
            biased;
            () = self.connection.revoked() => Err(refused().into()),
            outcome = work => outcome,
            () = idle => Err(io::Error::from(ErrorKind::TimedOut).into()),
        }
    }

    /// Fails if the client's next `bytes` may not be sent.
    pub fn check(&self, bytes: &[u8]) -> io::Result<()> {
        self.check.borrow_mut().read(bytes)
    }

    /// Forwards all of the client's data, checking its TLS SNI or the host of each request.
    pub async fn send_all(
        &self,
        client: &mut (impl AsyncBufRead + Unpin),
        server: &mut (impl AsyncWrite + Unpin),
    ) -> io::Result<()> {
        while let bytes @ [_, ..] = client.fill_buf().await? {
            let length = bytes.len();
            self.check(bytes)?;
            if server.write_all(bytes).await.is_err() {
                // Not an error: what the server sent before it closed must still reach the client.
                return Ok(());
            }
            self.count(Traffic::sent(length));
            client.consume(length);
        }
        self.check.borrow_mut().close()?;
        let _ = server.shutdown().await;
        Ok(())
    }

    pub async fn deliver_all(
        &self,
        server: &mut (impl AsyncBufRead + Unpin),
        client: &mut (impl AsyncWrite + Unpin),
    ) -> io::Result<()> {
        while let bytes @ [_, ..] = server.fill_buf().await? {
            let length = bytes.len();
            self.check.borrow_mut().read_reply(bytes);
            self.count(Traffic::received(length));
            client.write_all(bytes).await?;
            server.consume(length);
        }
        client.shutdown().await
    }

    /// Notes bytes that went through, which keeps the connection from falling idle.
    pub fn count(&self, traffic: Traffic) {
        self.moved_at.set(Instant::now());
        self.connection.count(traffic);
    }
}

/// The same TLS SNI and HTTP Host check as in the eBPF programs, with the same parser. It never
/// waits for the client, so the server may speak first.
struct NameCheck<'a, P> {
    connection: &'a P,
    /// `None` once there is nothing more to check.
    first_bytes: Option<Box<FirstBytes>>,
}

impl<'a, P: ConnectionPolicy> NameCheck<'a, P> {
    fn new(connection: &'a P, port: u16) -> Self {
        let first_bytes = connection.is_checked().then(|| {
            let mut first_bytes = Box::new(FirstBytes::zeroed());
            first_bytes.begin(&Target::new(Address::zeroed(), port, TCP));
            first_bytes
        });
        Self {
            connection,
            first_bytes,
        }
    }

    /// Fails if `bytes` may not be sent.
    fn read(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while let Some(first_bytes) = &mut self.first_bytes {
            bytes = &bytes[first_bytes.skip(bytes.len() as u32) as usize..];
            let Some(&byte) = bytes.split_off_first() else {
                break;
            };
            match first_bytes.push(byte) {
                Step::More => {}
                Step::Name if self.connection.allows_name(first_bytes.name()) => {
                    first_bytes.forget_name()
                }
                Step::Pass => self.first_bytes = None,
                Step::Refuse(fault) if self.connection.on_protocol_error(fault) => {
                    self.first_bytes = None
                }
                Step::Name | Step::Refuse(_) => return Err(refused()),
            }
        }
        Ok(())
    }

    /// Notes the server's next `bytes`, which may grant an upgrade or a tunnel.
    fn read_reply(&mut self, bytes: &[u8]) {
        if let Some(first_bytes) = &mut self.first_bytes {
            let reply = &mut first_bytes.reply;
            let length = bytes.len() as u32;
            reply.read(reply.received, length, |offset| bytes[offset as usize]);
            reply.received = reply.received.wrapping_add(length);
        }
    }

    /// Notes the client's EOF. Some servers take it for the end of an unfinished request.
    fn close(&mut self) -> io::Result<()> {
        match &self.first_bytes {
            Some(first_bytes) if first_bytes.ends_at_close() => self.read(b"\n\n"),
            _ => Ok(()),
        }
    }
}

fn refused() -> io::Error {
    ErrorKind::PermissionDenied.into()
}

#[cfg(test)]
pub(super) mod tests {
    use fence_common::event::Cause;
    use tokio::time::sleep;

    use super::*;

    pub struct Unchecked;

    impl ConnectionPolicy for Unchecked {
        fn is_checked(&self) -> bool {
            false
        }
        fn allows_name(&self, _: &[u8]) -> bool {
            false
        }
        fn on_protocol_error(&self, _: Cause) -> bool {
            false
        }
        fn count(&self, _: Traffic) {}
        async fn revoked(&self) {
            std::future::pending().await
        }
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_connection_that_moves_nothing_is_ended() {
        let flow = Flow::new(&Unchecked, 80);
        let start = Instant::now();
        let work = async {
            for _ in 0..4 {
                sleep(IDLE / 2).await;
                flow.count(Traffic::received(1));
            }
            std::future::pending::<io::Result<()>>().await
        };
        let error = flow.guard(work).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::TimedOut);
        assert_eq!(start.elapsed().as_secs(), 3 * IDLE.as_secs());
    }
}
