//! Holds back the lookup of an unlisted name until the command of `--ask` has decided on it.

use std::cell::{Ref, RefCell};
use std::collections::HashSet;
use std::rc::Rc;

use fence_core::policy::HostName;
use fence_core::receipt::{CommandLine, GrantedBy, limits};
use fence_core::warning::Warning;
use fence_wire::RunId;
use tokio::sync::Notify;
use tokio::task::spawn_local;

use super::fence::Fence;
use super::policy::LivePolicy;
use crate::session::children::ask::{Answer, Question, Questions, Runner, rule_for};

/// Until [`Self::open`] is called, no lookup waits.
pub struct Asking {
    fence: Rc<Fence>,
    policy: Rc<LivePolicy>,
    questions: RefCell<Questions>,
    declined: RefCell<HashSet<HostName>>,
    /// Wakes the tasks that wait for a question, or for its answer.
    changed: Notify,
}

impl Asking {
    pub fn new(fence: &Rc<Fence>, policy: &Rc<LivePolicy>) -> Self {
        Self {
            fence: Rc::clone(fence),
            policy: Rc::clone(policy),
            questions: RefCell::default(),
            declined: RefCell::default(),
            changed: Notify::new(),
        }
    }

    /// Puts the questions to `runner` one at a time, on a task of the current runtime.
    pub fn open(self: &Rc<Self>, runner: Runner, run_id: RunId) {
        self.questions.borrow_mut().open();
        self.fence.record(|recorder| recorder.limit(limits::ask()));
        spawn_local(Rc::clone(self).put_questions(runner, run_id));
    }

    /// Denies the lookups that still wait, so that they are recorded.
    pub fn close(&self) {
        self.questions.borrow_mut().close();
        self.changed.notify_waiters();
    }

    pub fn questions(&self) -> Ref<'_, Questions> {
        self.questions.borrow()
    }

    /// Whether the answer for `name` was no.
    pub fn has_declined(&self, name: &HostName) -> bool {
        self.declined.borrow().contains(name)
    }

    /// Returns once `subject` is allowed or denied. The question goes on if this is cancelled.
    pub async fn ask_about(&self, subject: &HostName, command: &CommandLine) {
        if !self.must_wait(subject) {
            return;
        }
        let is_last = self.questions.borrow_mut().add(subject, command.clone());
        if is_last {
            self.fence.warn(Warning::Limit(limits::questions_capped()));
        }
        self.changed.notify_waiters();
        while self.must_wait(subject) {
            tokio::select! {
                () = self.changed.notified() => {}
                () = self.policy.changed() => {}
            }
        }
    }

    async fn put_questions(self: Rc<Self>, runner: Runner, run_id: RunId) {
        loop {
            let next = self.questions.borrow_mut().next();
            let Some((subject, command)) = next else {
                self.changed.notified().await;
                continue;
            };
            // A reload or `fence allow` may have decided it while it was queued.
            if self.must_wait(&subject) {
                let question = Question {
                    host: subject.to_string(),
                    command,
                    run_id: run_id.to_string(),
                };
                let answer = runner.ask(&question).await;
                self.apply_answer(&subject, &question.command, answer);
            }
            self.questions.borrow_mut().set_answered(subject);
            self.changed.notify_waiters();
        }
    }

    fn must_wait(&self, subject: &HostName) -> bool {
        self.questions()
            .must_wait(subject, self.fence.firewall().ruleset())
    }

    fn apply_answer(&self, subject: &HostName, command: &CommandLine, answer: Answer) {
        let notice = match answer {
            Answer::Deny => {
                self.declined.borrow_mut().insert(subject.clone());
                return;
            }
            Answer::Failed(why) => format!("{subject} stays denied: the command of --ask {why}"),
            Answer::Allow => {
                let rules = [rule_for(subject.clone())];
                match self
                    .policy
                    .grant(&rules, &GrantedBy::Ask, Some(command), None)
                {
                    Ok(()) => return,
                    Err(error) => format!("cannot allow {subject}: {error:#}"),
                }
            }
        };
        self.fence.warn(Warning::Notice(notice));
    }
}
