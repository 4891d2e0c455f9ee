//! The callers of `fence stop`, who wait for the record to be finished.

use std::cell::RefCell;

use tokio::sync::Notify;

use crate::session::control::protocol::TIMEOUT;
use crate::session::control::{Answer, Stopped};
use crate::session::options::RunEnd;

#[derive(Default)]
pub struct StopRequests {
    callers: RefCell<Vec<Answer<Stopped>>>,
    arrived: Notify,
}

impl StopRequests {
    pub fn add(&self, caller: Answer<Stopped>) {
        self.callers.borrow_mut().push(caller);
        self.arrived.notify_one();
    }

    pub async fn wait(&self) {
        self.arrived.notified().await;
    }

    /// Call it when the run is over, and nothing else waits for this process.
    pub fn answer(&self, end: &anyhow::Result<RunEnd>, fail_on_deny: bool, quiet: bool) {
        let stopped = |end: &RunEnd| Stopped {
            finished: end.finished.clone(),
            fail_on_deny,
            quiet,
        };
        for caller in self.callers.take() {
            // Ignore errors: if `fence stop` has exited or is suspended, the receipt is still on disk.
            let _ = caller.stream().set_write_timeout(Some(TIMEOUT));
            let _ = caller.send(
                &end.as_ref()
                    .map(stopped)
                    .map_err(|error| format!("{error:#}")),
            );
        }
    }
}
