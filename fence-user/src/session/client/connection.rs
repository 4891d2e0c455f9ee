//! The client side of the control sockets.

use std::cell::{Cell, OnceCell};
use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use fence_core::receipt::Receipt;
use fence_wire::RunId;
use fence_wire::channel::{self, Channel, Receiver};
use fence_wire::outcome::Outcome;
use nix::unistd::Uid;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType, socket_with};
use serde::de::DeserializeOwned;

use super::server::Server;
use crate::run_id::by_prefix;
use crate::session::control::attachment_around_this_process;
use crate::session::control::protocol::{
    Answer, Begun, Description, ExecRequest, Invocation, PREFIX, Preview, Request, RunKind,
    Stopped, TIMEOUT, entrance,
};

/// A large policy takes long to put in force. A client that gave up sooner would report a failure, and
/// the change would then take effect.
const CHANGE_TIMEOUT: Duration = Duration::from_secs(60);

/// A connection to one of this user's runs. Root may connect to any user's run.
pub struct Client {
    pub id: RunId,
    pub uid: Uid,
    pub pid: i32,
    channel: Channel<Request, Description>,
    /// Until the first reply.
    unconfirmed: Cell<Option<Server>>,
    description: OnceCell<Description>,
}

/// A connection to a started fence, which can take one command.
pub struct Entered {
    id: RunId,
    channel: Channel<ExecRequest, RunId>,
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
        let may_control = Uid::current().is_root() || server.uid == Uid::current();
        may_control.then(|| Self {
            id,
            uid: server.uid,
            pid: server.pid,
            channel: stream.into(),
            unconfirmed: Some(server).into(),
            description: OnceCell::new(),
        })
    }

    /// The run with the name or the id `typed`, or whose id starts with it.
    pub fn find(typed: &str) -> Result<Option<Self>> {
        if let Some(entered) = enter(typed)? {
            return Ok(Self::connect(entered.id));
        }
        let mut runs = Self::all()?;
        let is_named = |run: &Self| {
            let has_name = |it: Description| {
                it.kind == RunKind::Attachment && it.name.as_deref() == Some(typed)
            };
            run.uid.is_root() && run.describe().is_ok_and(has_name)
        };
        if let Some(index) = runs.iter().position(is_named) {
            return Ok(Some(runs.swap_remove(index)));
        }
        let id = by_prefix(typed, runs.iter().map(|run| run.id.clone()))?;
        Ok(runs.into_iter().find(|run| Some(&run.id) == id.as_ref()))
    }

    /// Also confirms who answers, which comes before any other request.
    pub fn describe(&self) -> Result<Description> {
        if let Some(description) = self.description.get() {
            return Ok(description.clone());
        }
        let Some(server) = self.unconfirmed.take() else {
            bail!("run {} did not answer the first request", self.id);
        };
        let exchange = || {
            self.channel.send(&Request::Describe)?;
            server.confirm(self.channel.stream())?;
            self.channel.receive()
        };
        let description = exchange().map_err(|error| no_answer(&self.id, &error))?;
        Ok(self.description.get_or_init(|| description).clone())
    }

    pub fn receipt(&self) -> Result<Receipt> {
        self.ask(Request::Receipt, Some(TIMEOUT))
    }

    pub fn reread(&self) -> Result<Preview> {
        self.ask(Request::Reread, Some(TIMEOUT))
    }

    pub fn apply(&self) -> Result<()> {
        self.ask(Request::Apply, Some(CHANGE_TIMEOUT))
    }

    /// Returns warnings.
    pub fn check_grants(&self, rules: Vec<String>) -> Result<Vec<String>> {
        self.ask(|answer| Request::CheckGrants(rules, answer), Some(TIMEOUT))
    }

    pub fn grant(&self, rules: Vec<String>) -> Result<()> {
        self.ask(|answer| Request::Grant(rules, answer), Some(CHANGE_TIMEOUT))
    }

    pub fn detach(&self) -> Result<()> {
        self.ask(Request::Detach, Some(TIMEOUT))
    }

    /// Waits for as long as the run takes to finish its record.
    pub fn stop(&self) -> Result<Stopped> {
        self.ask(Request::Stop, None)
    }

    fn ask<T: DeserializeOwned>(
        &self,
        request: impl FnOnce(Answer<T>) -> Request,
        timeout: Option<Duration>,
    ) -> Result<T> {
        self.describe()?;
        let (to_answer, answer) = channel::one_way()?;
        answer.stream().set_read_timeout(timeout)?;
        let sent = self.channel.send(&request(to_answer));
        let outcome = sent.and_then(|()| answer.receive());
        outcome
            .map_err(|error| no_answer(&self.id, &error))?
            .map_err(|why| anyhow!(why))
    }
}

impl Entered {
    /// Asks the run to make ready for a command. Returns where its answer will come.
    pub(super) fn begin(self, invocation: Invocation) -> io::Result<Receiver<Outcome<Begun>>> {
        let (to_answer, answer) = channel::one_way()?;
        answer.stream().set_read_timeout(Some(TIMEOUT))?;
        self.channel
            .send(&ExecRequest::Begin(invocation, to_answer))?;
        Ok(answer)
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
    let id = identify().map_err(|error| no_answer(id_or_name, &error))?;
    Ok(Some(Entered { id, channel }))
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
        _ => anyhow!(
            "run {run} does not answer ({error}): if it is suspended, resume it with `fg` or `kill -CONT`"
        ),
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
