//! Records what an attached fence around the run has refused, although the run's own list allows it.

use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fence_core::reason::Reason;
use fence_core::receipt::{Actor, Attempt, DeniedAttempt, Kind, limits};
use fence_core::warning::Warning;
use fence_wire::channel::Fd;
use tokio::sync::Mutex;
use tokio::time::sleep;

use super::lookups::Lookups;
use crate::os::clock;
use crate::record::OuterDenial;
use crate::session::control::{Gate, InnerRequest, ask_outer_fence};

const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// How long the end of a run waits for an attached fence that is restarting.
const RESTART_TIMEOUT: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_millis(100);

pub struct OuterFences {
    gate: Rc<Gate>,
    lookups: Rc<Lookups>,
    /// An earlier process may have had this one's pid.
    started: Duration,
    /// Held while a request is under way, so that the end of the run cannot cut it short.
    asking: Mutex<()>,
}

impl OuterFences {
    /// If there are any, asks them from time to time, on a task of the current runtime.
    pub fn follow(gate: Rc<Gate>, lookups: &Rc<Lookups>) -> Rc<Self> {
        let fences = Rc::new(Self {
            gate,
            lookups: Rc::clone(lookups),
            started: clock::monotonic(),
            asking: Mutex::default(),
        });
        if !fences.gate.outer_fences().0.is_empty() {
            let fences = Rc::clone(&fences);
            tokio::task::spawn_local(async move {
                loop {
                    sleep(POLL_INTERVAL).await;
                    fences.ask(false).await;
                }
            });
        }
        fences
    }

    /// Call it once the job has ended.
    pub async fn finish(&self) {
        let deadline = Instant::now() + RESTART_TIMEOUT;
        while !self.ask(true).await {
            if Instant::now() >= deadline {
                let limit = limits::outer_fence_silent();
                return self.lookups.fence.warn(Warning::Limit(limit));
            }
            sleep(RETRY).await;
        }
    }

    /// Returns whether all of them answered.
    async fn ask(&self, is_last: bool) -> bool {
        let _asking = self.asking.lock().await;
        let (ids, job_socket) = self.gate.outer_fences();
        let mut have_answered = true;
        for id in ids {
            let asked = async {
                let job_socket = Fd::copy_of(job_socket)?;
                ask_outer_fence(
                    &id,
                    &InnerRequest {
                        job_socket,
                        is_last,
                    },
                )
                .await
            };
            match asked.await {
                Ok(denials) => denials.into_iter().for_each(|denial| self.record(denial)),
                Err(_) => have_answered = false,
            }
        }
        have_answered
    }

    fn record(&self, denial: OuterDenial) {
        if u128::from(denial.time) < self.started.as_millis()
            || self.has_own_denial(&denial.attempt)
        {
            return;
        }
        // A lookup reaches the outer fence as this process's.
        let host = denial.attempt.host.as_deref();
        let asker = host.filter(|_| denial.attempt.kind == Kind::Dns);
        let actor = match asker.and_then(|host| self.lookups.last_asker(host)) {
            Some(who) => self.lookups.fence.actor(who),
            None => Arc::new(Actor::new(denial.pid, denial.command)),
        };
        self.lookups.fence.deny(DeniedAttempt {
            attempt: Attempt {
                reason: Reason::OuterFence,
                ..denial.attempt
            },
            quiet: denial.quiet,
            actor,
        });
    }

    /// The kernel runs the programs of both fences, so both report what both refuse.
    fn has_own_denial(&self, outer: &Attempt) -> bool {
        let fence = &self.lookups.fence;
        fence.drain_events();
        let is_same = |own: &Attempt| {
            own.reason != Reason::OuterFence
                && own.kind == outer.kind
                && own.kind != Kind::Dns
                && (own.address, own.port) == (outer.address, outer.port)
        };
        !fence.is_audit()
            && fence.peek(|recorder| {
                recorder
                    .receipt()
                    .denials
                    .iter()
                    .any(|it| is_same(&it.attempt))
            })
    }
}
