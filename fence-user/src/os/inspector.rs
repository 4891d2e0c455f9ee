//! The supervisor's end of the inspector, a child that keeps root under `fence attach`.

use std::cell::RefCell;
use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use fence_sys::ip_socket::SocketKind;
use fence_wire::channel::{self, Fd, Nothing, Receiver, Sender, readable};
use fence_wire::child::Child;
use fence_wire::inspector::{ContainerId, Namespaces, Request};
use fence_wire::outcome::Outcome;
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use super::channel::AsyncChannel;

const TIMEOUT: Duration = Duration::from_secs(30);
/// The longest that [`Inspector::step`] holds up the runtime.
const STEP_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Inspector {
    child: Child<Request, Nothing>,
    /// Where the answer to [`Self::step`] is to come, if it has not come in time.
    overdue: RefCell<Option<Receiver<Outcome<Option<String>>>>>,
}

/// The network namespace of a covered process.
pub struct NetworkNamespace {
    inspector: Rc<Inspector>,
    pub file: File,
}

impl Inspector {
    pub fn new(child: Child<Request, Nothing>) -> Self {
        Self {
            child,
            overdue: RefCell::new(None),
        }
    }

    pub async fn namespaces(&self) -> Result<Namespaces> {
        self.ask(|answer| Request::Namespaces { answer }).await
    }

    pub async fn open_namespace(self: &Rc<Self>, pid: i32) -> Result<NetworkNamespace> {
        let Fd(file) = self
            .ask(|answer| Request::OpenNamespace { pid, answer })
            .await?;
        Ok(NetworkNamespace {
            inspector: Rc::clone(self),
            file: file.into(),
        })
    }

    /// Starts the engine's `inspect` command, and returns the pipe that it writes to.
    pub async fn inspect(&self, id: &ContainerId) -> Result<OwnedFd> {
        let id = id.clone();
        let Fd(output) = self.ask(|answer| Request::Inspect { id, answer }).await?;
        Ok(output)
    }

    /// The id of the CI step that process `pid` is part of.
    ///
    /// This is the one call that blocks, because the next event from the kernel may need its answer.
    /// An inspector that is late is not waited for again until it has caught up.
    pub fn step(&self, pid: i32) -> Option<String> {
        let mut overdue = self.overdue.borrow_mut();
        if overdue
            .as_ref()
            .is_some_and(|answer| !comes_within(answer, Duration::ZERO))
        {
            return None;
        }
        *overdue = None;
        let (answer, answered) = channel::one_way().ok()?;
        self.child
            .channel()
            .try_send(&Request::Step { pid, answer })
            .ok()?;
        if !comes_within(&answered, STEP_TIMEOUT) {
            *overdue = Some(answered);
            return None;
        }
        answered.try_receive().ok()?.ok()?
    }

    async fn ask<T: DeserializeOwned>(
        &self,
        request: impl FnOnce(Sender<Outcome<T>>) -> Request,
    ) -> Result<T> {
        let (answer, answered) = channel::one_way()?;
        let exchange = async {
            let requests = AsyncChannel::new(self.child.channel().try_clone()?)?;
            requests.send(&request(answer)).await?;
            AsyncChannel::new(answered)?.receive().await
        };
        let outcome = timeout(TIMEOUT, exchange)
            .await
            .context("fence's inspector does not answer")?;
        outcome
            .context("cannot ask fence's inspector")?
            .map_err(|why| anyhow!(why))
    }
}

impl NetworkNamespace {
    /// `count` new non-blocking sockets of this namespace.
    pub async fn sockets(&self, kind: SocketKind, count: usize) -> Result<Vec<OwnedFd>> {
        let namespace = Fd::copy_of(&self.file)?;
        let request = |answer| Request::Sockets {
            namespace,
            kind,
            count,
            answer,
        };
        let sockets = self.inspector.ask(request).await?;
        Ok(sockets.into_iter().map(|Fd(socket)| socket).collect())
    }

    pub async fn socket(&self, kind: SocketKind) -> Result<OwnedFd> {
        self.sockets(kind, 1).await?.pop().context("no socket came")
    }
}

fn comes_within(answer: impl AsFd, limit: Duration) -> bool {
    readable([answer.as_fd()], Some(limit)) == [true]
}
