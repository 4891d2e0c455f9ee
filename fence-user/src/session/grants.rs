//! Adds rules to a running fence, for `fence allow` and for each yes to a question of `--ask`.

use std::rc::Rc;

use anyhow::Result;
use fence_core::policy::{HostName, Rule};
use fence_core::receipt::{CommandLine, Grant, GrantedBy, Limit};

use super::ask::{Answer, Question, Runner, rule_for};
use super::fence::Fence;
use crate::os::clock;

impl Fence {
    /// Allows all of `rules` or none. `command` is the one that wanted them, if that is known.
    pub(super) fn grant(
        &self,
        rules: &[Rule],
        by: &GrantedBy,
        command: Option<&CommandLine>,
    ) -> Result<()> {
        self.change_policy(self.policy().with_grants(rules)?)?;
        for rule in rules {
            if self.grants.borrow_mut().add(rule) {
                self.record(|log| {
                    log.recorder.granted(Grant {
                        granted: clock::now(),
                        rule: rule.to_string(),
                        by: by.clone(),
                        command: command.cloned(),
                    })
                });
            }
        }
        Ok(())
    }

    /// Puts the questions to `runner` one at a time, on a task of the current runtime.
    pub(super) fn serve_questions(self: &Rc<Self>, runner: Runner, run_id: String) {
        self.questions.borrow_mut().set_open(true);
        self.record(|log| log.recorder.limit(Limit::new(
            "ask",
            "The command of --ask ran outside the fence. The files that it names were read-only to the job, but not those that it loads in turn.",
        )));
        let fence = Rc::clone(self);
        tokio::task::spawn_local(async move {
            loop {
                let next = fence.questions.borrow_mut().next();
                let Some((subject, command)) = next else {
                    fence.questions_changed.notified().await;
                    continue;
                };
                // A reload or `fence allow` may have decided it while it was queued.
                if fence.must_wait(&subject) {
                    let question = Question {
                        host: subject.to_string(),
                        command,
                        run_id: run_id.clone(),
                    };
                    fence.apply_answer(&subject, &question.command, runner.ask(&question).await);
                }
                fence.questions.borrow_mut().set_answered(subject);
                fence.questions_changed.notify_waiters();
            }
        });
    }

    /// Denies the lookups that still wait, so that they are recorded.
    pub(super) fn close_questions(&self) {
        self.questions.borrow_mut().set_open(false);
        self.questions_changed.notify_waiters();
    }

    pub(super) fn must_wait(&self, subject: &HostName) -> bool {
        (self.questions.borrow()).must_wait(subject, self.firewall.borrow().ruleset())
    }

    /// Returns once `subject` is allowed or denied. The question goes on if this is cancelled.
    pub(super) async fn ask_about(&self, subject: &HostName, command: &CommandLine) {
        if !self.must_wait(subject) {
            return;
        }
        if self.questions.borrow_mut().add(subject, command.clone()) {
            self.record(|log| log.recorder.announce(Limit::new(
                "questions_capped",
                "--ask has reached its limit of questions, and further unlisted names are denied. `fence allow` can still add them.",
            )));
        }
        self.questions_changed.notify_waiters();
        while self.must_wait(subject) {
            let (answered, reloaded) =
                (self.questions_changed.notified(), self.reloaded.notified());
            tokio::select! { () = answered => {}, () = reloaded => {} }
        }
    }

    fn apply_answer(&self, subject: &HostName, command: &CommandLine, answer: Answer) {
        let notice = match answer {
            Answer::Deny => return,
            Answer::Failed(why) => format!("{subject} stays denied: the command of --ask {why}"),
            Answer::Allow => {
                match self.grant(&[rule_for(subject.clone())], &GrantedBy::Ask, Some(command)) {
                    Ok(()) => return,
                    Err(error) => format!("cannot allow {subject}: {error:#}"),
                }
            }
        };
        self.record(|log| log.recorder.notice(&notice));
    }
}
