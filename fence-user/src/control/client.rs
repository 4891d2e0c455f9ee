//! The client side of the control socket, used by `fence ps`, `reload`, `allow` and `detach`.

use std::os::unix::net::UnixStream;

use anyhow::{Context, Result, bail};
use fence_helper::channel::Channel;
use fence_helper::protocol::RunId;
use nix::unistd::Uid;

use super::peer::unfenced_peer;
use super::protocol::{PREFIX, Reply, Request, TIMEOUT};

/// A connection to one of this user's runs. Root may connect to any user's run.
pub struct Client {
    pub id: RunId,
    pub uid: Uid,
    pub pid: i32,
    channel: Channel<Request, Reply>,
}

impl Client {
    /// Connects to every run that this user may control, oldest first.
    pub fn all() -> Result<Vec<Self>> {
        let table = std::fs::read("/proc/net/unix").context("cannot list the sockets")?;
        let table = String::from_utf8_lossy(&table);
        let mut ids: Vec<_> = table
            .lines()
            .filter_map(|line| line.split_once(" @")?.1.strip_prefix(PREFIX))
            .collect();
        ids.sort_unstable();
        ids.dedup();
        Ok(ids
            .into_iter()
            .filter_map(|id| Self::connect(id.parse().ok()?))
            .collect())
    }

    fn connect(id: RunId) -> Option<Self> {
        use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
        let socket = rustix::net::socket_with(
            AddressFamily::UNIX,
            SocketType::STREAM,
            SocketFlags::CLOEXEC,
            None,
        )
        .ok()?;
        let stream = UnixStream::from(socket);
        stream.set_read_timeout(Some(TIMEOUT)).ok()?;
        // The write timeout also limits `connect`.
        stream.set_write_timeout(Some(TIMEOUT)).ok()?;
        rustix::net::connect(
            &stream,
            &SocketAddrUnix::new_abstract_name(format!("{PREFIX}{id}").as_bytes()).ok()?,
        )
        .ok()?;
        let (uid, pid) = unfenced_peer(&stream, None)?;
        (Uid::current().is_root() || uid == Uid::current()).then(|| Self {
            id,
            uid,
            pid,
            channel: stream.into(),
        })
    }

    pub fn ask(&self, request: &Request) -> Result<Reply> {
        let answer = self
            .channel
            .send(request)
            .and_then(|()| self.channel.receive());
        match answer.with_context(|| {
            format!(
                "run {} does not answer: is it stopped, or is this inside it?",
                self.id
            )
        })? {
            Reply::Failed(why) => bail!(why),
            answer => Ok(answer),
        }
    }
}
