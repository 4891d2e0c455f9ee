//! Keeps a push or a new pull request on record from before it is sent until the forge has answered.

use std::cell::Cell;
use std::rc::Rc;

use fence_core::policy::Repo;
use fence_core::receipt::Unconfirmed;
use hyper::Response;
use tokio::sync::watch;

use super::policy::{ForgeNews, RoutePolicy};
use crate::net::http::Failure;
use crate::net::http::body::Body;

/// All that is under way in a run.
#[derive(Default)]
pub struct UnderWay {
    next: Cell<u64>,
    /// Has a receiver for each.
    waiting: watch::Sender<()>,
}

/// It stays in the receipt unless [`Self::settle`] is called.
pub struct Pending {
    policy: Rc<dyn RoutePolicy>,
    number: u64,
    _waiting: watch::Receiver<()>,
}

impl UnderWay {
    pub fn add(&self, policy: &Rc<dyn RoutePolicy>, repo: &Repo, what: String) -> Pending {
        let number = self.next.replace(self.next.get() + 1);
        let url = repo.url.to_string();
        policy.record(ForgeNews::Sending(Unconfirmed { number, url, what }));
        Pending {
            policy: Rc::clone(policy),
            number,
            _waiting: self.waiting.subscribe(),
        }
    }

    /// Completes when nothing waits for a forge.
    pub async fn finished(&self) {
        self.waiting.closed().await;
    }
}

impl Pending {
    pub fn settle(&self) {
        self.policy.record(ForgeNews::Answered(self.number));
    }
}

/// Whether the forge has certainly done nothing.
pub fn had_no_effect(sent: &Result<Response<Body>, Failure>) -> bool {
    match sent {
        Ok(reply) => reply.status().is_client_error() || reply.status().is_redirection(),
        Err(failure) => matches!(failure, Failure::Refused(_)),
    }
}
