//! What `fence attach` does in addition when it covers a CI job: it ends with the runner's process,
//! and gives the job's last step the receipt.

use std::io::{self, PipeWriter, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use fence_core::receipt::{Limit, Receipt, limits};
use fence_wire::channel::readable;
use fence_wire::helper::SparedProcess;
use nix::unistd::Uid;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;
use tokio::task::spawn_local;
use tokio::time::timeout;

use crate::os::clock;
use crate::os::readiness::Readiness;
use crate::session::helper::Verifier;
use crate::session::live::fence::Fence;
use crate::session::live::last_lookups;
use crate::session::live::parts::Live;

const TIMEOUT: Duration = Duration::from_secs(60);

pub struct CiJob {
    /// The process that starts the steps.
    pub runner: u32,
    /// Its pidfd.
    pub runner_exit: OwnedFd,
    pub user: Uid,
    /// The runner's processes.
    pub spared: Vec<SparedProcess>,
    pub limits: Vec<Limit>,
    /// The cgroup of its steps.
    pub steps: PathBuf,
    /// The names of the programs that its lockdown has taken away.
    pub taken: Vec<&'static str>,
    /// From [`Self::listen`].
    pub listener: UnixListener,
    /// Gets a byte once the job is fenced.
    pub ready: PipeWriter,
}

/// The job's record up to now, as if it had ended.
#[derive(Serialize, Deserialize)]
pub struct Conclusion {
    pub receipt: Receipt,
    /// Whether `fail-on-deny` applies.
    pub denied: bool,
}

impl CiJob {
    /// Call it as root, which is how [`Conclusion::fetch`] knows the socket for fence's.
    pub fn listen(runner: u32) -> io::Result<UnixListener> {
        UnixListener::bind_addr(&address(runner)?)
    }

    /// Answers the job's steps, and returns when the runner's process has exited.
    pub(super) async fn serve(&self, live: &Live, verifier: &Verifier) -> Result<()> {
        self.listener.set_nonblocking(true)?;
        let listener = tokio::net::UnixListener::from_std(self.listener.try_clone()?)?;
        let live = live.clone();
        let verifier = verifier.clone();
        let user = self.user.as_raw();
        spawn_local(async move {
            while let Ok((mut stream, _)) = listener.accept().await {
                if stream.peer_cred().is_ok_and(|peer| peer.uid() == user)
                    && let Ok(json) = serde_json::to_vec(&conclude(&live, &verifier).await)
                {
                    let _ = timeout(TIMEOUT, stream.write_all(&json)).await;
                }
            }
        });
        (&self.ready).write_all(b"\n")?;
        Ok(Readiness::new(&self.runner_exit)?.woken().await?)
    }

    /// Records it if the fence is ending before the job has.
    pub(super) fn end(&self, fence: &Fence) {
        if !readable([self.runner_exit.as_fd()], Some(Duration::ZERO))[0] {
            fence.record(|recorder| recorder.limit(limits::fence_removed()));
        }
    }
}

impl Conclusion {
    /// Fails if no fence covers the job of `runner`.
    pub fn fetch(runner: u32) -> Result<Self> {
        let mut stream = UnixStream::connect_addr(&address(runner)?)?;
        let peer = rustix::net::sockopt::socket_peercred(&stream)?;
        ensure!(peer.uid.is_root(), "another program has taken its socket");
        stream.set_read_timeout(Some(TIMEOUT))?;
        let mut json = Vec::new();
        stream.read_to_end(&mut json)?;
        Ok(serde_json::from_slice(&json)?)
    }
}

async fn conclude(live: &Live, verifier: &Verifier) -> Conclusion {
    live.helper.verify(verifier).await;
    last_lookups::read(&live.lookups).await;
    live.fence.save_receipt();
    live.fence.peek(|recorder| {
        let mut receipt = recorder.receipt().clone();
        receipt.run.ended = Some(clock::now());
        receipt.run.exit_code = Some(0);
        let denied = recorder.has_loud_denial();
        Conclusion { receipt, denied }
    })
}

fn address(runner: u32) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("fence/job/{runner}"))
}
