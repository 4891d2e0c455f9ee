//! The server side of the control socket.

use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::Duration;

use fence_helper::coverage::Coverage;
use fence_helper::protocol::RunId;

use super::peer::unfenced_peer;
use super::protocol::{PREFIX, Reply, Request, TIMEOUT};
use crate::os::privilege::run_owner;
use crate::os::readiness::AsyncChannel;

const RETRY: Duration = Duration::from_millis(10);

pub struct Listener(UnixListener);

impl Listener {
    /// Call this before dropping root: clients read the socket's peer credentials to learn who owns
    /// the run, and those are fixed here.
    pub fn bind(id: &RunId) -> io::Result<Self> {
        let listener =
            UnixListener::bind_addr(&SocketAddr::from_abstract_name(format!("{PREFIX}{id}"))?)?;
        listener.set_nonblocking(true)?;
        Ok(Self(listener))
    }

    /// Gives `serve` each client that is root or the run's owner, and is not `fenced`.
    pub fn accept_all(
        self,
        fenced: Coverage,
        serve: impl Fn(AsyncChannel<Reply, Request>) + 'static,
    ) -> io::Result<()> {
        let listener = tokio::net::UnixListener::from_std(self.0)?;
        let is_allowed = move |stream: &UnixStream| {
            unfenced_peer(stream, Some(&fenced))
                .is_some_and(|(uid, _)| uid.is_root() || uid.as_raw() == run_owner().as_raw())
        };
        tokio::task::spawn_local(async move {
            loop {
                match listener
                    .accept()
                    .await
                    .and_then(|(stream, _)| stream.into_std())
                {
                    Ok(stream) if is_allowed(&stream) => channel(stream).map_or((), &serve),
                    Ok(_) => {}
                    Err(_) => tokio::time::sleep(RETRY).await,
                }
            }
        });
        Ok(())
    }
}

fn channel(stream: UnixStream) -> io::Result<AsyncChannel<Reply, Request>> {
    stream.set_nonblocking(false)?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    stream.set_write_timeout(Some(TIMEOUT))?;
    AsyncChannel::new(stream.into())
}
