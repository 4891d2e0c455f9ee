//! Gives each attempt its origin. A container's engine may name it only after its first packets, so
//! those attempts wait.

use std::collections::VecDeque;
use std::sync::Arc;

use fence_common::coverage::CgroupId;
use fence_core::receipt::{Actor, Attempt, Endpoint, Origin};

use super::origins::Origins;

/// Beyond this many, an attempt is recorded at once, under the container's id.
const MAX_WAITING: usize = 4096;

pub(super) enum Activity {
    Denied(Attempt),
    Connected(Endpoint, Arc<Actor>),
}

#[derive(Default)]
pub(super) struct Attribution {
    /// `None` under `fence run`.
    pub origins: Option<Origins>,
    waiting: VecDeque<Activity>,
}

impl Attribution {
    /// Returns `activity` with its origin, or keeps it for [`Self::release`].
    pub fn attribute(&mut self, activity: Activity) -> Option<(Activity, Option<Origin>)> {
        let Some(origins) = &mut self.origins else {
            return Some((activity, None));
        };
        let cgroup = activity.cgroup();
        if origins.is_pending(cgroup) && self.waiting.len() < MAX_WAITING {
            self.waiting.push_back(activity);
            return None;
        }
        Some((activity, origins.of(cgroup)))
    }

    /// Those that need wait no longer, or with `all` every one.
    pub fn release(&mut self, all: bool) -> Vec<(Activity, Option<Origin>)> {
        let mut released = Vec::new();
        for activity in std::mem::take(&mut self.waiting) {
            released.extend(match self.origins.as_mut().filter(|_| all) {
                Some(origins) => {
                    let origin = origins.of(activity.cgroup());
                    Some((activity, origin))
                }
                None => self.attribute(activity),
            });
        }
        released
    }
}

impl Activity {
    fn cgroup(&self) -> CgroupId {
        match self {
            Self::Denied(Attempt { actor, .. }) | Self::Connected(_, actor) => actor.cgroup,
        }
    }
}
