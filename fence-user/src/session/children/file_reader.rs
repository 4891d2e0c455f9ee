//! Reads the run's own files after the start: its policy and its listed sockets.
//!
//! A supervisor that has given up root cannot read root's files, so it leaves this to a child that
//! can read what the supervisor could when it loaded the policy. The requests have no arguments, so
//! the supervisor cannot point that child at any other file.

use std::cell::RefCell;

use anyhow::{Context, Result, anyhow};
use fence_core::warning::Warning;
use fence_wire::channel::{self, Channel, Sender};
use fence_wire::child::{Child, Fork};
use fence_wire::outcome::{self, Outcome};
use serde::{Deserialize, Serialize};

use crate::os::channel::AsyncChannel;
use crate::os::privilege::{self, Rights};
use crate::os::runtime::run_tasks;
use crate::policy_files::{PolicyFiles, Reread};
use crate::sandbox::listed_sockets::ListedSockets;

const HAS_ENDED: &str = "the process that reads the run's files has ended";

pub enum FileReader {
    /// The supervisor is the run's user, and reads them itself.
    InProcess(Box<RefCell<PolicyFiles>>),
    Child(Child<Request, Warning>),
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    Reread(Sender<Outcome<Reread>>),
    Commit,
}

impl FileReader {
    /// Call it as uid 0. The child also watches `sockets` for restarts.
    pub fn fork(files: PolicyFiles, sockets: ListedSockets, rights: Rights) -> Result<Self> {
        let child = Fork::named(c"fence-reader")
            .keeping(sockets.descriptors())
            .start(|supervisor| serve(supervisor, files, sockets, rights))?;
        Ok(Self::Child(child))
    }

    /// Calls `warn` for each warning of the child, on a task of the current runtime.
    pub fn on_warning(&self, warn: impl Fn(Warning) + 'static) -> Result<()> {
        if let Self::Child(child) = self {
            let child = AsyncChannel::new(child.channel().try_clone()?)?;
            tokio::task::spawn_local(async move {
                while let Ok(warning) = child.receive().await {
                    warn(warning);
                }
            });
        }
        Ok(())
    }

    /// See [`PolicyFiles::reread`].
    pub async fn reread(&self) -> Result<Reread> {
        let child = match self {
            Self::InProcess(files) => return files.borrow_mut().reread(),
            Self::Child(child) => child,
        };
        let (to_answer, answer) = channel::one_way()?;
        send(child, Request::Reread(to_answer)).await?;
        let outcome = AsyncChannel::new(answer)?
            .receive()
            .await
            .context(HAS_ENDED)?;
        outcome.map_err(|why| anyhow!(why))
    }

    /// See [`PolicyFiles::commit`].
    pub async fn commit(&self) -> Result<()> {
        match self {
            Self::InProcess(files) => files.borrow_mut().commit(),
            Self::Child(child) => send(child, Request::Commit).await?,
        }
        Ok(())
    }
}

async fn send(child: &Child<Request, Warning>, request: Request) -> Result<()> {
    let channel = AsyncChannel::new(child.channel().try_clone()?)?;
    channel.send(&request).await.context(HAS_ENDED)
}

/// The child's whole life.
fn serve(
    supervisor: Channel<Warning, Request>,
    mut files: PolicyFiles,
    sockets: ListedSockets,
    rights: Rights,
) -> Result<()> {
    // With the right to read any file it has no need of uid 0, which could also write root's.
    if rights == Rights::ReadAnyFile {
        privilege::give_up_root_keeping(rights)?;
    }
    run_tasks(async {
        let supervisor = AsyncChannel::new(supervisor)?;
        let follow = async {
            if let Err(error) = sockets.follow().await {
                let _ = supervisor.post(&Warning::Notice(format!("{error:#}")));
            }
            std::future::pending().await
        };
        let answering = async {
            loop {
                answer(supervisor.receive().await?, &mut files);
            }
        };
        tokio::select! { never = follow => never, failure = answering => failure }
    })
}

/// Ignores send errors: the supervisor stops waiting for an answer when its run ends.
fn answer(request: Request, files: &mut PolicyFiles) {
    match request {
        Request::Reread(to) => _ = to.send(&outcome::of(files.reread())),
        Request::Commit => files.commit(),
    }
}
