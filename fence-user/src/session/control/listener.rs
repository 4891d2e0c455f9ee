//! The server side of the control sockets.

use std::io::{self, ErrorKind};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, bail};
use fence_wire::{RunId, outcome};
use nix::unistd::Uid;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::gate::Gate;
use super::name::RunName;
use super::protocol::{Answer, Description, ExecRequest, PREFIX, Request, entrance};
use crate::os::channel::AsyncChannel;
use crate::os::privilege::run_owner;

const RETRY: Duration = Duration::from_millis(10);

pub struct Listener(UnixListener);

/// The sockets through which `fence exec` enters a started fence, and by which a name is found.
pub struct Entrance {
    sockets: Vec<UnixListener>,
    starter: Uid,
}

impl Listener {
    /// Call this before dropping root: clients read the socket's peer credentials to learn who owns
    /// the run, and those are fixed here.
    pub fn bind(id: &RunId) -> io::Result<Self> {
        listen(&format!("{PREFIX}{id}")).map(Self)
    }

    /// Gives `serve` each client that is root or the run's owner, and that `gate` admits.
    pub fn accept_all(
        self,
        gate: Rc<Gate>,
        serve: impl Fn(AsyncChannel<Description, Request>) + 'static,
    ) -> io::Result<()> {
        let is_allowed = move |stream: &UnixStream| {
            gate.admit(stream)
                .is_some_and(|uid| uid.is_root() || uid.as_raw() == run_owner().as_raw())
        };
        accept_all(self.0, is_allowed, serve)
    }
}

impl Entrance {
    /// Call this as the user who starts the fence, which a client checks in the peer credentials.
    pub fn bind(id: &RunId, name: Option<&RunName>) -> Result<Self> {
        let starter = Uid::effective();
        let mut sockets = vec![listen(&entrance(starter, id))?];
        if let Some(name) = name {
            match listen(&entrance(starter, name)) {
                Err(error) if error.kind() == ErrorKind::AddrInUse => {
                    bail!(
                        "the name {name} is taken: choose another, or end that run with `fence stop {name}`"
                    )
                }
                socket => sockets.push(socket?),
            }
        }
        Ok(Self { sockets, starter })
    }

    /// For a run that takes no commands: tells whoever has its name what its id is.
    pub fn identify_only(self, gate: Rc<Gate>, id: RunId) -> io::Result<()> {
        self.accept_all(gate, move |client| {
            let id = id.clone();
            tokio::task::spawn_local(async move {
                while let Ok(request) = client.receive().await {
                    match request {
                        ExecRequest::Identify => drop(client.send(&id).await),
                        ExecRequest::Begin(_, to) => {
                            let refusal = anyhow::anyhow!(
                                "run {id} takes no commands: only one from `fence start` does"
                            );
                            reply(to, Err(refusal)).await;
                        }
                    }
                }
            });
        })
    }

    /// Gives `serve` each client that is the user who started the fence, and that `gate` admits.
    pub fn accept_all(
        self,
        gate: Rc<Gate>,
        serve: impl Fn(AsyncChannel<RunId, ExecRequest>) + Clone + 'static,
    ) -> io::Result<()> {
        let starter = self.starter;
        let is_allowed = move |stream: &UnixStream| gate.admit(stream) == Some(starter);
        for socket in self.sockets {
            accept_all(socket, is_allowed.clone(), serve.clone())?;
        }
        Ok(())
    }
}

pub(super) fn listen(name: &str) -> io::Result<UnixListener> {
    let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?)?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

pub(super) fn accept_all<Out: Serialize, In: DeserializeOwned>(
    listener: UnixListener,
    is_allowed: impl Fn(&UnixStream) -> bool + 'static,
    serve: impl Fn(AsyncChannel<Out, In>) + 'static,
) -> io::Result<()> {
    let listener = tokio::net::UnixListener::from_std(listener)?;
    tokio::task::spawn_local(async move {
        loop {
            let accepted = listener.accept().await;
            let Ok(stream) = accepted.and_then(|(stream, _)| stream.into_std()) else {
                tokio::time::sleep(RETRY).await;
                continue;
            };
            if is_allowed(&stream)
                && let Ok(client) = AsyncChannel::new(stream.into())
            {
                serve(client);
            }
        }
    });
    Ok(())
}

/// Waits for the client to take the answer, and holds up no other task meanwhile. A client that has
/// gone needs none.
pub async fn reply<T: Serialize>(to: Answer<T>, result: Result<T>) {
    if let Ok(to) = AsyncChannel::new(to) {
        let _ = to.send(&outcome::of(result)).await;
    }
}
