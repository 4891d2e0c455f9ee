//! What the supervisor and the root helper say to each other while the fence runs.

use std::rc::Rc;

use anyhow::Result;
use fence_core::receipt::limits;
use fence_core::warning::Warning;
use fence_wire::channel::Nothing;
use fence_wire::helper::Event;
use tokio::task::spawn_local;

use super::fence::Fence;
use crate::os::channel::AsyncChannel;
use crate::sandbox::listed_sockets::ListedSockets;
use crate::session::helper::{Link, Verifier};

pub struct HelperLink {
    fence: Rc<Fence>,
    link: Link,
}

impl HelperLink {
    pub fn new(fence: &Rc<Fence>, link: Link) -> Self {
        Self {
            fence: Rc::clone(fence),
            link,
        }
    }

    /// Records what the helper reports, on a task of the current runtime.
    pub fn listen(self: &Rc<Self>) -> Result<()> {
        spawn_local(Rc::clone(self).record_events(self.link.events()?));
        Ok(())
    }

    /// Has the helper mount each of `sockets` again when its service restarts.
    pub async fn follow_sockets(self: Rc<Self>, sockets: ListedSockets) {
        if let Err(error) = sockets.follow().await {
            self.fence.warn(Warning::Notice(format!("{error:#}")));
        }
    }

    /// Has the connections that a reload has revoked reset. If the helper is gone, the receipt says so already.
    pub fn reset_revoked(&self) {
        self.link.reset_revoked();
    }

    /// Under `fence attach`, records it if something else has detached the programs.
    pub async fn verify(&self, verifier: &Verifier) {
        if !verifier.is_attached().await {
            self.fence.warn(Warning::Limit(limits::fence_removed()));
        }
    }

    async fn record_events(self: Rc<Self>, events: AsyncChannel<Nothing, Event>) {
        let fence = &self.fence;
        while let Ok(event) = events.receive().await {
            match event {
                Event::CannotRemount { path, why } => {
                    let path = path.display();
                    let text = format!("cannot open the new socket {path} to the command: {why}");
                    fence.warn(Warning::Notice(text));
                }
                Event::CannotReset => fence.record(|recorder| recorder.limit(limits::cannot_cut())),
            }
        }
        // The helper has died, so nothing resets refused connections any more.
        fence.record(|recorder| recorder.limit(limits::cannot_cut()));
    }
}
