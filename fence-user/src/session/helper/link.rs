//! What tasks of the runtime ask the helper and hear from it. Nothing here blocks the runtime.

use std::io;
use std::rc::Rc;
use std::time::Duration;

use fence_wire::channel::{self, Receiver, Sender};
use fence_wire::helper::{Control, Event, Verify};
use tokio::time::timeout;

use crate::os::channel::AsyncChannel;

const VERIFY_TIMEOUT: Duration = Duration::from_secs(20);

/// The channels that every run has.
pub struct Link {
    pub(super) control: Sender<Control>,
    pub(super) events: Receiver<Event>,
}

impl Link {
    /// Has the helper reset the connections that a reload has revoked.
    ///
    /// The eBPF programs already drop their packets, so a failure only means that they are not reset.
    /// A full channel holds earlier copies of this request, which will do the same.
    pub fn reset_revoked(&self) {
        let _ = self.control.try_send(&Control::ResetRevoked);
    }

    /// Call it inside the runtime. The channel closes if the helper dies.
    pub fn events(&self) -> io::Result<AsyncChannel<channel::Nothing, Event>> {
        AsyncChannel::new(self.events.try_clone()?)
    }
}

/// Finds out whether something else has detached the programs of `fence attach`.
#[derive(Clone)]
pub struct Verifier(pub(super) Rc<Sender<Verify>>);

impl Verifier {
    /// False too if the helper does not answer.
    pub async fn is_attached(&self) -> bool {
        matches!(timeout(VERIFY_TIMEOUT, self.ask()).await, Ok(Ok(true)))
    }

    async fn ask(&self) -> io::Result<bool> {
        let (answer, answered) = channel::one_way()?;
        self.0.try_send(&Verify { answer })?;
        AsyncChannel::new(answered)?.receive().await
    }
}
