//! The callers of `fence stop`, who wait for the record to be finished.

use std::cell::RefCell;

use fence_wire::channel::Channel;
use tokio::sync::Notify;

use crate::session::control::{Reply, Request};

#[derive(Default)]
pub struct StopRequests {
    callers: RefCell<Vec<Channel<Reply, Request>>>,
    arrived: Notify,
}

impl StopRequests {
    pub fn add(&self, caller: Channel<Reply, Request>) {
        self.callers.borrow_mut().push(caller);
        self.arrived.notify_one();
    }

    pub async fn wait(&self) {
        self.arrived.notified().await;
    }

    pub fn answer(&self, reply: &Reply) {
        for caller in self.callers.take() {
            // One that has gone can still read the receipt.
            let _ = caller.send(reply);
        }
    }
}
