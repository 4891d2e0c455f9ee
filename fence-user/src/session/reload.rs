//! Answers `fence ps`, `report`, `reload`, `allow` and `stop`.

use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use fence_core::policy::{Policy, PolicySummary, Rule, overruled_by_routes, parse_grant};
use fence_core::receipt::{GrantedBy, Mode, limits};

use super::control::{Description, Gate, Listener, Reply, Request};
use super::fence::Fence;
use super::file_reader::FileReader;
use crate::os::clock;
use crate::os::readiness::AsyncChannel;
use crate::policy_files::Reread;

impl Fence {
    /// Answers on tasks of the current runtime.
    pub(super) fn serve_control(
        self: &Rc<Self>,
        listener: Listener,
        gate: Rc<Gate>,
        description: Description,
        reader: &Rc<FileReader>,
    ) -> Result<()> {
        let (fence, reader) = (Rc::clone(self), Rc::clone(reader));
        Ok(listener.accept_all(gate, move |client| {
            let task =
                Rc::clone(&fence).serve_client(client, description.clone(), Rc::clone(&reader));
            tokio::task::spawn_local(task);
        })?)
    }

    async fn serve_client(
        self: Rc<Self>,
        client: AsyncChannel<Reply, Request>,
        description: Description,
        reader: Rc<FileReader>,
    ) -> Result<()> {
        let mut last_read = None;
        loop {
            let reply = match client.next().await? {
                Request::Describe => Ok(Reply::Run(description.clone())),
                Request::Receipt => {
                    self.drain_events();
                    Ok(Reply::Receipt(
                        self.peek(|log| log.recorder.receipt().clone().into()),
                    ))
                }
                Request::Reread => {
                    last_read = None;
                    reader.reread().and_then(|Reread { summary, warnings }| {
                        let current = self.policy();
                        let changes = (self.grants.borrow())
                            .on_top_of(last_read.insert(summary).clone())
                            .apply_to(&current)?
                            .changes_from(&current);
                        let (widened, narrowed) = (changes.widened, changes.narrowed);
                        Ok(Reply::Changes {
                            widened,
                            narrowed,
                            warnings,
                        })
                    })
                }
                Request::Apply => (last_read.take().context("no policy has been read"))
                    .and_then(|summary| self.reload(summary))
                    .and_then(|()| reader.commit())
                    .map(|()| Reply::Applied),
                Request::CheckGrants(texts) => parse_grants(&texts)
                    .and_then(|rules| self.policy().with_grants(&rules))
                    .map(|policy| Reply::Grantable(Vec::from_iter(overruled_by_routes(&policy)))),
                Request::Grant(texts) => parse_grants(&texts)
                    .and_then(|rules| self.grant(&rules, &GrantedBy::Allow, None))
                    .map(|()| Reply::Applied),
                Request::Stop => match &self.stop_requests {
                    Some(requests) => {
                        requests.add(client.channel);
                        return Ok(());
                    }
                    None if self.is_attached => {
                        Err(anyhow!("that run is attached: end it with `fence detach`"))
                    }
                    None => Err(anyhow!(
                        "that run is of `fence run`, and ends with its command: send SIGTERM to its pid in `fence ps`"
                    )),
                },
            };
            (client.channel)
                .send(&reply.unwrap_or_else(|error| Reply::Failed(format!("{error:#}"))))?;
        }
    }

    /// Applies the rules of `summary`, and the grants so far.
    fn reload(&self, summary: PolicySummary) -> Result<()> {
        let (before, summary) = (self.policy(), self.grants.borrow().on_top_of(summary));
        self.change_policy(summary.apply_to(&before)?)?;
        let changes = self.policy().changes_from(&before);
        self.record(|log| {
            log.recorder
                .reloaded(summary, changes.widened, changes.narrowed)
        });
        Ok(())
    }

    /// On failure, tries to restore the previous policy.
    pub(super) fn change_policy(&self, policy: Policy) -> Result<()> {
        // Drain pending events first, so that they are explained by the policy that applied to
        // them.
        self.drain_events();
        let before = self.policy();
        if let Err(error) = self.set_policy(policy.into()) {
            if self.set_policy(before).is_ok() {
                return Err(error.context("the policy is unchanged"));
            }
            self.record(|log| log.recorder.announce(limits::reload_failed()));
            return Err(
                error.context("the policy is only partly changed; reload again, or end the run")
            );
        }
        self.record(|log| {
            for limit in limits::common(self.firewall.borrow().ruleset(), Mode::of(self.is_audit()))
            {
                log.recorder.limit(limit);
            }
        });
        self.reloaded.notify_waiters();
        // The eBPF programs already drop packets of revoked connections, so a failure here only
        // means that they are not reset. If the helper is gone, the receipt lists `cannot_cut`.
        let _ = self.helper.send(&fence_wire::helper::Request::ResetRevoked);
        Ok(())
    }

    pub(super) fn policy(&self) -> Arc<Policy> {
        Arc::clone(self.firewall.borrow().ruleset().policy())
    }

    fn set_policy(&self, policy: Arc<Policy>) -> Result<()> {
        self.peek(|log| {
            let recorded = |key: &_| log.traffic.endpoint(key).cloned();
            (self.firewall.borrow_mut()).set_policy(policy, recorded, clock::monotonic())
        })
    }
}

fn parse_grants(texts: &[String]) -> Result<Vec<Rule>> {
    texts.iter().map(|text| parse_grant(text)).collect()
}
