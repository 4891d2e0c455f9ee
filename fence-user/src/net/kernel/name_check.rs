//! Has the helper attach a job's server-name check, which is not needed until an address is pinned.

use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use fence_wire::channel::{self, Channel};
use fence_wire::helper::{Reply, Request};
use fence_wire::mount_plan::Outcome;

/// Loading takes milliseconds, and seconds under emulation.
const TIMEOUT: Duration = Duration::from_secs(30);

pub enum NameCheck {
    /// With the channel to the helper.
    Unloaded(Channel<Request, Reply>),
    Loading(Channel<(), Outcome>),
    Attached,
    Failed(String),
}

impl NameCheck {
    /// Starts the loading, so that it can overlap with a lookup.
    pub fn prepare(&mut self) -> Result<()> {
        if let Self::Unloaded(helper) = self {
            let (answer, far) = channel::pair()?;
            (helper.send_with(&Request::CheckNames, &[far.as_fd()]))
                .context("the helper has ended")?;
            *self = Self::Loading(answer);
        }
        Ok(())
    }

    /// Waits until the check is attached.
    pub fn require(&mut self) -> Result<()> {
        self.prepare()?;
        if let Self::Loading(answer) = self {
            answer.stream().set_read_timeout(Some(TIMEOUT))?;
            let outcome = answer.receive().context("the helper does not answer")?;
            *self = outcome.map_or_else(Self::Failed, |()| Self::Attached);
        }
        match self {
            Self::Failed(why) => Err(anyhow!("{why}")),
            _ => Ok(()),
        }
    }
}
