//! Has the helper attach a job's server-name check, which is not needed until an address is pinned.

use std::cell::Cell;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use fence_wire::channel::{self, Sender};
use fence_wire::helper::JobRequest;
use fence_wire::outcome::Outcome;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::task::spawn_local;
use tokio::time::timeout;

use crate::os::channel::AsyncChannel;

/// Loading takes milliseconds, and seconds under emulation.
const TIMEOUT: Duration = Duration::from_secs(30);
const ENDED: &str = "the helper has ended";

pub struct NameCheck {
    /// The channel to the helper, until it has been asked.
    helper: Cell<Option<Sender<JobRequest>>>,
    /// `None` until the helper has answered.
    answer: watch::Sender<Option<Outcome>>,
}

impl NameCheck {
    /// For a job, whose check is loaded during its first lookup.
    pub fn on_request(helper: Sender<JobRequest>) -> Self {
        Self {
            helper: Cell::new(Some(helper)),
            answer: watch::Sender::new(None),
        }
    }

    /// For `fence attach`, which attaches it with the other programs.
    pub fn attached() -> Self {
        Self {
            helper: Cell::new(None),
            answer: watch::Sender::new(Some(Ok(()))),
        }
    }

    /// Starts the loading, so that it can overlap with a lookup. Call it inside the runtime.
    pub fn request(&self) {
        let Some(helper) = self.helper.take() else {
            return;
        };
        let answer = self.answer.clone();
        spawn_local(async move {
            let answered = ask(helper).await;
            answer.send_replace(Some(
                answered.unwrap_or_else(|error| Err(format!("{error:#}"))),
            ));
        });
    }

    /// Whether [`Self::wait`] would have to wait.
    pub fn is_pending(&self) -> bool {
        self.answer.borrow().is_none()
    }

    /// Waits until the helper has answered, or has had long enough. Pinning then fails unless the
    /// check is attached.
    pub async fn wait(&self) {
        self.request();
        let mut answer = self.answer.subscribe();
        let _ = timeout(TIMEOUT, answer.wait_for(Option::is_some)).await;
    }

    /// Fails unless the check is attached. Inside the runtime, [`Self::wait`] has to come first.
    pub(super) fn ensure_attached(&self) -> Result<()> {
        // The hosts file's names are pinned before the runtime starts, when blocking delays nothing
        // but the job, which needs those pins.
        if Handle::try_current().is_err()
            && let Some(helper) = self.helper.take()
        {
            self.answer.send_replace(Some(ask_blocking(&helper)?));
        }
        match &*self.answer.borrow() {
            Some(Ok(())) => Ok(()),
            Some(Err(why)) => bail!("{why}"),
            None => bail!("the helper does not answer"),
        }
    }
}

fn ask_blocking(helper: &Sender<JobRequest>) -> Result<Outcome> {
    let (answer, answered) = channel::one_way()?;
    helper
        .send(&JobRequest::CheckNames { answer })
        .context(ENDED)?;
    answered.stream().set_read_timeout(Some(TIMEOUT))?;
    answered.receive().context("the helper does not answer")
}

async fn ask(helper: Sender<JobRequest>) -> Result<Outcome> {
    let (answer, answered) = channel::one_way()?;
    let helper = AsyncChannel::new(helper)?;
    helper
        .send(&JobRequest::CheckNames { answer })
        .await
        .context(ENDED)?;
    AsyncChannel::new(answered)?.receive().await.context(ENDED)
}
