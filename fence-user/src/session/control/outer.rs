//! The socket on which an attached fence tells the runs inside it what it has refused them.
//!
//! Any process may connect. It learns only of its own denials, and of those of a job whose socket it
//! can show.

use std::io;
use std::os::fd::AsFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::rc::Rc;

use anyhow::{Result, ensure};
use fence_common::mark::FenceKind;
use fence_wire::RunId;
use fence_wire::channel::Fd;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::fences;
use super::listener::{accept_all, listen};
use super::protocol::TIMEOUT;
use crate::os::channel::AsyncChannel;
use crate::record::{DenialOwner, OuterDenial};

#[derive(Serialize, Deserialize)]
pub struct InnerRequest {
    /// A socket that was made in the job.
    pub job_socket: Fd,
    /// Whether the job has ended, so that no denial may be held back any longer.
    pub is_last: bool,
}

pub struct InnerListener(UnixListener);

impl InnerListener {
    /// Call it as root, which is how a client knows the socket for fence's.
    pub fn bind(id: &RunId) -> io::Result<Self> {
        listen(&name(id)).map(Self)
    }

    /// Answers on tasks of the current runtime. `take` gets whose denials to give, and `is_last`.
    pub fn serve(
        self,
        take: impl Fn(&[DenialOwner], bool) -> Vec<OuterDenial> + 'static,
    ) -> io::Result<()> {
        let take = Rc::new(take);
        let serve = move |client: AsyncChannel<Vec<OuterDenial>, InnerRequest>| {
            let take = Rc::clone(&take);
            tokio::task::spawn_local(timeout(TIMEOUT, async move {
                let InnerRequest {
                    job_socket,
                    is_last,
                } = client.receive().await?;
                let marks = fences::around(&job_socket.0)?;
                let jobs = marks.iter().filter(|mark| mark.kind == FenceKind::JOB);
                let mut owners =
                    Vec::from_iter(jobs.filter_map(fences::run_of).map(DenialOwner::Job));
                if !owners.is_empty() {
                    let peer = rustix::net::sockopt::socket_peercred(client.as_fd())?;
                    owners.push(DenialOwner::Process(peer.pid.as_raw_pid() as u32));
                }
                client.send(&take(&owners, is_last)).await
            }));
        };
        accept_all(self.0, |_| true, serve)
    }
}

/// What the attachment `id` has refused this run since it last asked.
pub async fn ask_outer_fence(id: &RunId, request: &InnerRequest) -> Result<Vec<OuterDenial>> {
    let address = SocketAddr::from_abstract_name(name(id))?;
    let exchange = async {
        let stream = tokio::net::UnixStream::connect_addr(&address.into()).await?;
        ensure!(
            stream.peer_cred()?.uid() == 0,
            "another program has taken its socket"
        );
        let channel = AsyncChannel::<InnerRequest, _>::new(stream.into_std()?.into())?;
        channel.send(request).await?;
        Ok(channel.receive().await?)
    };
    timeout(TIMEOUT, exchange).await?
}

fn name(id: &RunId) -> String {
    format!("fence/outer/{id}")
}
