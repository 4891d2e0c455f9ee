//! Gives each attempt its origin. A container's engine may name it only after its first packets, so
//! those attempts wait in a queue.

use std::collections::VecDeque;
use std::sync::Arc;

use fence_core::receipt::{Actor, DeniedAttempt, Endpoint, Origin, caps};

use super::ci::CiMachine;
use super::origins::Origins;

/// Something that a process did, and that the receipt gives an origin.
pub(super) enum Activity {
    Denied(DeniedAttempt),
    Connected(Endpoint, Arc<Actor>),
    /// It waits like the `Connected` that it follows, so that the two stay in order.
    Unanswered(Endpoint, Arc<Actor>),
}

#[derive(Default)]
pub(super) struct Attribution {
    /// `None` under `fence run`.
    pub origins: Option<Origins>,
    pub ci: Option<CiMachine>,
    waiting: VecDeque<Activity>,
}

impl Attribution {
    /// Whether `activity` comes from a container that has no name yet, and the queue has room.
    pub fn must_wait(&mut self, activity: &Activity) -> bool {
        let Some(origins) = &mut self.origins else {
            return false;
        };
        origins.is_pending(activity.actor().cgroup) && self.waiting.len() < caps::WAITING_FOR_ORIGIN
    }

    pub fn queue(&mut self, activity: Activity) {
        self.waiting.push_back(activity);
    }

    /// Empties the queue, and returns what was in it, oldest first.
    pub fn take_queue(&mut self) -> VecDeque<Activity> {
        std::mem::take(&mut self.waiting)
    }

    /// Whether `denied` is a CI machine's own doing.
    pub fn is_background(&mut self, denied: &DeniedAttempt) -> bool {
        let (Some(ci), Some(origins)) = (&self.ci, &mut self.origins) else {
            return false;
        };
        let origin = origins.of(denied.actor.cgroup);
        origin.is_some_and(|origin| ci.is_background(&origin, Some(&denied.attempt)))
    }

    pub fn origin_of(&mut self, activity: &Activity) -> Option<Origin> {
        let actor = activity.actor();
        let mut origin = self.origins.as_mut()?.of(actor.cgroup)?;
        let attempt = match activity {
            Activity::Denied(denied) => Some(&denied.attempt),
            Activity::Connected(..) | Activity::Unanswered(..) => None,
        };
        origin.background = self
            .ci
            .as_ref()
            .is_some_and(|ci| ci.is_background(&origin, attempt));
        if !origin.background {
            origin.step = actor.step.as_deref().map(Into::into);
        }
        Some(origin)
    }
}

impl Activity {
    fn actor(&self) -> &Actor {
        match self {
            Self::Denied(DeniedAttempt { actor, .. })
            | Self::Connected(_, actor)
            | Self::Unanswered(_, actor) => actor,
        }
    }
}
