//! Gives each attempt its origin. A container's engine may name it only after its first packets, so
//! those attempts wait.

use std::collections::VecDeque;
use std::sync::Arc;

use fence_core::receipt::{Actor, Attempt, Endpoint, Origin};

use super::origins::Origins;

/// Beyond this many, an attempt is recorded at once, under the container's id.
const MAX_WAITING: usize = 4096;

pub(super) enum Activity {
    Denied(Attempt),
    Connected(Endpoint, Arc<Actor>),
    /// It waits like the `Connected` that it follows, so that the two stay in order.
    Unanswered(Endpoint, Arc<Actor>),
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
        let is_pending = |origins: &mut Origins| origins.is_pending(activity.actor().cgroup);
        if self.origins.as_mut().is_some_and(is_pending) && self.waiting.len() < MAX_WAITING {
            self.waiting.push_back(activity);
            return None;
        }
        Some(self.with_origin(activity))
    }

    /// Those that need wait no longer, or with `all` every one.
    pub fn release(&mut self, all: bool) -> Vec<(Activity, Option<Origin>)> {
        let waiting = std::mem::take(&mut self.waiting).into_iter();
        let release = |activity| match all {
            true => Some(self.with_origin(activity)),
            false => self.attribute(activity),
        };
        waiting.filter_map(release).collect()
    }

    fn with_origin(&mut self, activity: Activity) -> (Activity, Option<Origin>) {
        let actor = activity.actor();
        let origin = (self.origins.as_mut()).and_then(|origins| origins.of(actor.cgroup));
        let step = actor.step.as_deref().map(Into::into);
        (activity, origin.map(|origin| Origin { step, ..origin }))
    }
}

impl Activity {
    fn actor(&self) -> &Actor {
        match self {
            Self::Denied(Attempt { actor, .. })
            | Self::Connected(_, actor)
            | Self::Unanswered(_, actor) => actor,
        }
    }
}
