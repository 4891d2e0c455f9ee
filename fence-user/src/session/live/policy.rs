//! Changes the policy of a running fence: for `fence reload`, `fence allow`, and each yes of `--ask`.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::Result;
use fence_core::policy::{Changes, Grants, Policy, PolicySummary, Rule};
use fence_core::receipt::{CommandLine, Grant, GrantedBy, Mode, Requester, limits};
use fence_core::warning::Warning;
use tokio::sync::Notify;
use tokio::sync::futures::Notified;

use super::fence::Fence;
use super::helper_link::HelperLink;
use crate::os::clock;

pub struct LivePolicy {
    fence: Rc<Fence>,
    helper: Rc<HelperLink>,
    /// The rules that were added during the run. They last through any reload.
    grants: RefCell<Grants>,
    /// The rules of the policy files and flags, as they were last applied.
    loaded: RefCell<PolicySummary>,
    /// Why the policy files could not be used, the last time that they were read.
    pub mistake: RefCell<Option<String>>,
    changed: Notify,
}

impl LivePolicy {
    pub fn new(fence: &Rc<Fence>, helper: &Rc<HelperLink>) -> Self {
        Self {
            fence: Rc::clone(fence),
            helper: Rc::clone(helper),
            grants: RefCell::default(),
            loaded: fence
                .peek(|recorder| recorder.receipt().policy.clone())
                .into(),
            mistake: RefCell::default(),
            changed: Notify::new(),
        }
    }

    /// Completes at the next change.
    pub fn changed(&self) -> Notified<'_> {
        self.changed.notified()
    }

    pub fn loaded(&self) -> PolicySummary {
        self.loaded.borrow().clone()
    }

    /// What [`Self::reload`] would change.
    pub fn preview(&self, summary: PolicySummary) -> Result<Changes> {
        let current = self.fence.policy();
        let summary = self.grants.borrow().on_top_of(summary);
        Ok(summary.apply_to(&current)?.changes_from(&current))
    }

    /// Applies the rules of `summary`, and the grants so far.
    pub fn reload(&self, loaded: PolicySummary, by: Option<Requester>) -> Result<()> {
        let before = self.fence.policy();
        let summary = self.grants.borrow().on_top_of(loaded.clone());
        self.change_to(summary.apply_to(&before)?)?;
        self.loaded.replace(loaded);
        let changes = self.fence.policy().changes_from(&before);
        self.fence
            .record(|recorder| recorder.reloaded(summary, changes, by));
        Ok(())
    }

    /// Allows all of `rules` or none. `command` is the one that wanted them, if that is known.
    pub fn grant(
        &self,
        rules: &[Rule],
        by: &GrantedBy,
        command: Option<&CommandLine>,
        requested_by: Option<&Requester>,
    ) -> Result<()> {
        self.change_to(self.fence.policy().with_grants(rules)?)?;
        for rule in rules {
            if self.grants.borrow_mut().add(rule) {
                let grant = Grant {
                    granted: clock::now(),
                    rule: rule.to_string(),
                    by: by.clone(),
                    command: command.cloned(),
                    requested_by: requested_by.cloned(),
                };
                self.fence.record(|recorder| recorder.granted(grant));
            }
        }
        Ok(())
    }

    /// On failure, tries to restore the previous policy.
    fn change_to(&self, policy: Policy) -> Result<()> {
        let fence = &self.fence;
        // Pending events must be explained by the policy that applied to them.
        fence.drain_events();
        let before = fence.policy();
        if let Err(error) = self.write_to_kernel(policy.into()) {
            if self.write_to_kernel(before).is_ok() {
                return Err(error.context("the policy is unchanged"));
            }
            fence.warn(Warning::Limit(limits::reload_failed()));
            return Err(
                error.context("the policy is only partly changed; reload again, or end the run")
            );
        }
        let mode = Mode::of(fence.is_audit());
        let mut limits = limits::common(fence.firewall().ruleset(), mode);
        if fence.firewall().has_origins() {
            limits.extend(limits::of_origins(&fence.policy(), mode));
        }
        fence.record(|recorder| {
            for limit in limits {
                recorder.limit(limit);
            }
        });
        self.changed.notify_waiters();
        self.helper.reset_revoked();
        Ok(())
    }

    fn write_to_kernel(&self, policy: Arc<Policy>) -> Result<()> {
        let mut firewall = self.fence.firewall_mut();
        self.fence.peek_decoder(|decoder| {
            firewall.set_policy(policy, |key: &_| decoder.describe(key), clock::monotonic())
        })
    }
}
