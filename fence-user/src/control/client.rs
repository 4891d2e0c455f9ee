//! The client side of the control sockets.

use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result, anyhow, bail};
use fence_helper::channel::Channel;
use fence_helper::protocol::RunId;
use nix::unistd::Uid;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType, socket_with};

use super::peer::unfenced_peer;
use super::protocol::{ExecReply, ExecRequest, PREFIX, Reply, Request, Stopped, TIMEOUT, entrance};
use crate::record::by_prefix;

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
        let (stream, uid, pid) = connect(&format!("{PREFIX}{id}"))?;
        (Uid::current().is_root() || uid == Uid::current()).then(|| Self {
            id,
            uid,
            pid,
            channel: stream.into(),
        })
    }

    /// The run with the name or the id `typed`, or whose id starts with it.
    pub fn find(typed: &str) -> Result<Option<Self>> {
        if let Some(entrance) = enter(typed) {
            let id = entrance
                .send(&ExecRequest::Identify)
                .and_then(|()| entrance.receive());
            return match id.map_err(|error| no_answer(typed, &error))? {
                ExecReply::Id(id) => Ok(Self::connect(id)),
                _ => bail!("the run answered out of turn"),
            };
        }
        let runs = Self::all()?;
        let id = by_prefix(typed, runs.iter().map(|run| run.id.clone()))?;
        Ok(runs.into_iter().find(|run| Some(&run.id) == id.as_ref()))
    }

    /// Waits for as long as the run takes to finish its record.
    pub fn stop(&self) -> Result<Stopped> {
        self.ask(&Request::Describe)?;
        self.channel.stream().set_read_timeout(None)?;
        match self.ask(&Request::Stop)? {
            Reply::Stopped(stopped) => Ok(*stopped),
            _ => bail!("the run answered out of turn"),
        }
    }

    pub fn ask(&self, request: &Request) -> Result<Reply> {
        let answer = self
            .channel
            .send(request)
            .and_then(|()| self.channel.receive());
        match answer.map_err(|error| no_answer(&self.id, &error))? {
            Reply::Failed(why) => bail!(why),
            answer => Ok(answer),
        }
    }
}

/// Connects to the fence that this user started, and that has exactly this id or name.
pub fn enter(id_or_name: impl Display) -> Option<Channel<ExecRequest, ExecReply>> {
    let (stream, uid, _) = connect(&entrance(Uid::current(), id_or_name))?;
    (uid == Uid::current()).then(|| stream.into())
}

pub fn no_answer(run: impl Display, error: &io::Error) -> anyhow::Error {
    match error.kind() {
        ErrorKind::BrokenPipe | ErrorKind::ConnectionReset | ErrorKind::UnexpectedEof => {
            anyhow!("run {run} has stopped, or this is inside it")
        }
        _ => anyhow!("run {run} does not answer: is it suspended? ({error})"),
    }
}

/// Returns the stream, and the uid and pid of its peer, which is not in a job.
fn connect(name: &str) -> Option<(UnixStream, Uid, i32)> {
    let socket = socket_with(
        AddressFamily::UNIX,
        SocketType::STREAM,
        SocketFlags::CLOEXEC,
        None,
    );
    let stream = UnixStream::from(socket.ok()?);
    stream.set_read_timeout(Some(TIMEOUT)).ok()?;
    // The write timeout also limits `connect`.
    stream.set_write_timeout(Some(TIMEOUT)).ok()?;
    rustix::net::connect(
        &stream,
        &SocketAddrUnix::new_abstract_name(name.as_bytes()).ok()?,
    )
    .ok()?;
    let (uid, pid) = unfenced_peer(&stream, None)?;
    Some((stream, uid, pid))
}
