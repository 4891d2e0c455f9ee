//! What the supervisor and the root helper say to each other while the fence runs.

use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use fence_core::receipt::limits;
use fence_wire::channel::Channel;
use fence_wire::helper::{Reply, Request};
use tokio::sync::Notify;
use tokio::task::spawn_local;
use tokio::time::timeout;

use super::fence::Fence;
use crate::os::readiness::AsyncChannel;
use crate::sandbox::listed_sockets::ListedSockets;

const VERIFY_TIMEOUT: Duration = Duration::from_secs(20);

pub struct HelperLink {
    fence: Rc<Fence>,
    channel: Channel<Request, Reply>,
    /// Wakes the task that has asked whether the programs are still attached.
    verified: Notify,
}

impl HelperLink {
    pub fn new(fence: &Rc<Fence>, channel: Channel<Request, Reply>) -> Self {
        Self {
            fence: Rc::clone(fence),
            channel,
            verified: Notify::new(),
        }
    }

    /// Records what the helper reports, on a task of the current runtime.
    pub fn listen(self: &Rc<Self>) -> Result<()> {
        let helper = AsyncChannel::new(self.channel.stream().try_clone()?.into())?;
        spawn_local(Rc::clone(self).record_reports(helper));
        Ok(())
    }

    /// Has the helper mount each of `sockets` again when its service restarts.
    pub async fn follow_sockets(self: Rc<Self>, sockets: ListedSockets) {
        if let Err(error) = sockets.follow(&self.channel).await {
            self.fence
                .record(|log| log.recorder.notice(&format!("{error:#}")));
        }
    }

    /// The eBPF programs already drop the packets of revoked connections, so a failure only means
    /// that they are not reset. If the helper is gone, the receipt says so.
    pub fn reset_revoked(&self) {
        let _ = self.channel.send(&Request::ResetRevoked);
    }

    /// Under `fence attach`, records it if something else has detached the programs.
    pub async fn verify(&self) {
        let verified = self.verified.notified();
        if self.channel.send(&Request::Verify).is_err()
            || timeout(VERIFY_TIMEOUT, verified).await.is_err()
        {
            self.fence
                .record(|log| log.recorder.announce(limits::fence_removed()));
        }
    }

    async fn record_reports(self: Rc<Self>, helper: AsyncChannel<Request, Reply>) {
        let fence = &self.fence;
        loop {
            match helper.next().await {
                Ok(Reply::Log(line)) => tracing::debug!(target: "kernel", "{line}"),
                Ok(Reply::Warning(text)) => fence.record(|log| log.recorder.notice(&text)),
                Ok(Reply::Verified(is_attached)) => {
                    if !is_attached {
                        fence.record(|log| log.recorder.announce(limits::fence_removed()));
                    }
                    self.verified.notify_waiters();
                }
                Ok(Reply::CannotReset) => {
                    fence.record(|log| log.recorder.limit(limits::cannot_cut()))
                }
                Err(_) => return fence.record(|log| log.recorder.limit(limits::cannot_cut())),
                Ok(_) => {}
            }
        }
    }
}
