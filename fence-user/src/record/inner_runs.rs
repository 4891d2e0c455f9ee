//! What an attached fence has refused lately, kept for the runs inside it.
//!
//! A run's own programs cannot see that another's have refused the same call, so the run asks.

use std::num::NonZeroUsize;

use fence_core::receipt::{Attempt, CommandLine, DeniedAttempt, caps};
use fence_wire::RunId;
use lru::LruCache;
use serde::{Deserialize, Serialize};

const MAX_OWNERS: NonZeroUsize = NonZeroUsize::new(512).unwrap();
/// A run asks every second, and one denial is enough to fail it.
const MAX_DENIALS: usize = 32;

#[derive(Clone, Serialize, Deserialize)]
pub struct OuterDenial {
    pub attempt: Attempt,
    pub quiet: bool,
    pub pid: u32,
    pub command: CommandLine,
    /// `CLOCK_MONOTONIC`, in milliseconds.
    pub time: u64,
}

/// Whom a denial may be of interest to.
#[derive(PartialEq, Eq, Hash)]
pub enum DenialOwner {
    Job(RunId),
    /// Any other process may be a supervisor, which looks names up and connects for its job.
    Process(u32),
}

pub struct InnerRuns(LruCache<DenialOwner, Vec<OuterDenial>>);

impl Default for InnerRuns {
    fn default() -> Self {
        Self(LruCache::sparse(MAX_OWNERS))
    }
}

impl InnerRuns {
    pub(super) fn add(&mut self, owner: DenialOwner, denied: &DeniedAttempt, time: u64) {
        let denials = self.0.get_or_insert_mut(owner, Vec::new);
        if denials.len() == MAX_DENIALS {
            match denials.iter().position(|it| it.quiet) {
                Some(quiet) => drop(denials.remove(quiet)),
                None => return,
            }
        }
        denials.push(OuterDenial {
            attempt: denied.attempt.clone(),
            quiet: denied.quiet,
            pid: denied.actor.pid,
            command: denied.actor.command.abridged(caps::OTHER_COMMAND_BYTES),
            time,
        });
    }

    pub fn take(&mut self, owner: &DenialOwner) -> Vec<OuterDenial> {
        self.0.pop(owner).unwrap_or_default()
    }
}
