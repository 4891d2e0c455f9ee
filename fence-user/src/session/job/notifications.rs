//! Passes the job's notifications on to the service manager that started fence.

use std::os::fd::OwnedFd;
use std::rc::Rc;

use anyhow::Result;

use crate::os::readiness::Readiness;
use crate::os::service::Manager;

/// More notifications than a socket can have queued.
const MAX_QUEUED: usize = 1024;

/// Does nothing if no service manager takes notifications.
pub struct Notifications(Option<Rc<Ends>>);

struct Ends {
    from_job: OwnedFd,
    manager: Manager,
}

impl Notifications {
    /// Relays them as they come, on a task of the current runtime.
    pub fn relay(from_job: Option<OwnedFd>, manager: Option<Manager>) -> Result<Self> {
        let (Some(from_job), Some(manager)) = (from_job, manager) else {
            return Ok(Self(None));
        };
        let watch = Readiness::new(&from_job)?;
        let ends = Rc::new(Ends { from_job, manager });
        let shared = Rc::clone(&ends);
        tokio::task::spawn_local(async move {
            while watch
                .read(|| shared.manager.relay_one(&shared.from_job))
                .await
                .is_ok()
            {}
        });
        Ok(Self(Some(ends)))
    }

    /// A command may say that it is ready, or why it failed, just before it exits.
    pub fn flush(&self) {
        let Some(ends) = &self.0 else { return };
        for _ in 0..MAX_QUEUED {
            if ends.manager.relay_one(&ends.from_job).is_err() {
                break;
            }
        }
    }
}
