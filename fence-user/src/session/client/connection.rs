//! The client side of the control sockets.

use std::cell::Cell;
use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result, anyhow, bail};
use fence_wire::RunId;
use fence_wire::channel::Channel;
use nix::unistd::Uid;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType, socket_with};

use super::server::Server;
use crate::record::by_prefix;
use crate::session::control::attachment_around_this_process;
use crate::session::control::protocol::{
    ExecReply, ExecRequest, PREFIX, Reply, Request, Stopped, TIMEOUT, entrance,
};

/// A connection to one of this user's runs. Root may connect to any user's run.
pub struct Client {
    pub id: RunId,
    pub uid: Uid,
    pub pid: i32,
    channel: Channel<Request, Reply>,
    /// Until the first reply.
    unconfirmed: Cell<Option<Server>>,
}

/// A connection to a started fence, which can take one command.
pub struct Entered {
    id: RunId,
    pub channel: Channel<ExecRequest, ExecReply>,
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
        let (stream, server) = connect(&format!("{PREFIX}{id}"))?;
        (Uid::current().is_root() || server.uid == Uid::current()).then(|| Self {
            id,
            uid: server.uid,
            pid: server.pid,
            channel: stream.into(),
            unconfirmed: Some(server).into(),
        })
    }

    /// The run with the name or the id `typed`, or whose id starts with it.
    pub fn find(typed: &str) -> Result<Option<Self>> {
        if let Some(entered) = enter(typed)? {
            return Ok(Self::connect(entered.id));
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
        let exchange = || {
            self.channel.send(request)?;
            if let Some(server) = self.unconfirmed.take() {
                server.confirm(self.channel.stream()).inspect_err(|_| {
                    // Nothing that comes later on this connection could be trusted.
                    let _ = self.channel.stream().shutdown(std::net::Shutdown::Both);
                })?;
            }
            self.channel.receive()
        };
        match exchange().map_err(|error| no_answer(&self.id, &error))? {
            Reply::Failed(why) => bail!(why),
            answer => Ok(answer),
        }
    }
}

/// Connects to the fence that this user started, and that has exactly this id or name.
pub fn enter(id_or_name: impl Display) -> Result<Option<Entered>> {
    let connected = connect(&entrance(Uid::current(), &id_or_name));
    let Some((stream, server)) = connected.filter(|(_, server)| server.uid == Uid::current())
    else {
        return Ok(None);
    };
    // A command and its environment are sent only once the server is confirmed.
    let channel = Channel::from(stream);
    let identify = || {
        channel.send(&ExecRequest::Identify)?;
        server.confirm(channel.stream())?;
        channel.receive()
    };
    match identify().map_err(|error| no_answer(id_or_name, &error))? {
        ExecReply::Id(id) => Ok(Some(Entered { id, channel })),
        _ => bail!("the run answered out of turn"),
    }
}

pub fn no_answer(run: impl Display, error: &io::Error) -> anyhow::Error {
    match error.kind() {
        ErrorKind::BrokenPipe | ErrorKind::ConnectionReset | ErrorKind::UnexpectedEof => {
            match attachment_around_this_process() {
                Some(attached) => anyhow!(
                    "run {run} has stopped, or is closed to this process, which run {attached} is attached to: run this outside that fence"
                ),
                None => anyhow!("run {run} has stopped, or this is inside it"),
            }
        }
        _ => anyhow!("run {run} does not answer: is it suspended? ({error})"),
    }
}

fn connect(name: &str) -> Option<(UnixStream, Server)> {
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
    let server = Server::at(&stream)?;
    Some((stream, server))
}
