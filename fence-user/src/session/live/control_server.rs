//! Answers `fence ps`, `report`, `reload`, `allow` and `stop`.

use std::rc::Rc;

use anyhow::{Context, Result, anyhow};
use fence_core::policy::{Rule, overruled_by_routes, parse_grant};
use fence_core::receipt::GrantedBy;

use super::fence::Fence;
use super::policy::LivePolicy;
use super::stop::StopRequests;
use crate::os::readiness::AsyncChannel;
use crate::policy_files::Reread;
use crate::session::children::file_reader::FileReader;
use crate::session::control::{Description, Gate, Listener, Reply, Request};

pub struct ControlServer {
    pub fence: Rc<Fence>,
    pub policy: Rc<LivePolicy>,
    pub reader: Rc<FileReader>,
    pub description: Description,
    pub ends_by: EndsBy,
}

/// What ends a run.
pub enum EndsBy {
    ItsCommand,
    Stop(Rc<StopRequests>),
    Detach,
}

impl ControlServer {
    /// Answers on tasks of the current runtime.
    pub fn serve(self, listener: Listener, gate: Rc<Gate>) -> Result<()> {
        let server = Rc::new(self);
        Ok(listener.accept_all(gate, move |client| {
            tokio::task::spawn_local(Rc::clone(&server).serve_client(client));
        })?)
    }

    async fn serve_client(self: Rc<Self>, client: AsyncChannel<Reply, Request>) -> Result<()> {
        let mut last_read = None;
        loop {
            let reply = match client.next().await? {
                Request::Describe => Ok(Reply::Run(self.description.clone())),
                Request::Receipt => {
                    self.fence.drain_events();
                    Ok(Reply::Receipt(
                        self.fence.peek(|log| log.recorder.receipt().clone().into()),
                    ))
                }
                Request::Reread => {
                    last_read = None;
                    self.reader
                        .reread()
                        .and_then(|Reread { summary, warnings }| {
                            let changes = self.policy.preview(last_read.insert(summary).clone())?;
                            Ok(Reply::Changes {
                                widened: changes.widened,
                                narrowed: changes.narrowed,
                                warnings,
                            })
                        })
                }
                Request::Apply => (last_read.take().context("no policy has been read"))
                    .and_then(|summary| self.policy.reload(summary))
                    .and_then(|()| self.reader.commit())
                    .map(|()| Reply::Applied),
                Request::CheckGrants(texts) => parse_grants(&texts)
                    .and_then(|rules| self.fence.policy().with_grants(&rules))
                    .map(|policy| Reply::Grantable(Vec::from_iter(overruled_by_routes(&policy)))),
                Request::Grant(texts) => parse_grants(&texts)
                    .and_then(|rules| self.policy.grant(&rules, &GrantedBy::Allow, None))
                    .map(|()| Reply::Applied),
                Request::Stop => match &self.ends_by {
                    EndsBy::Stop(requests) => {
                        requests.add(client.channel);
                        return Ok(());
                    }
                    EndsBy::Detach => {
                        Err(anyhow!("that run is attached: end it with `fence detach`"))
                    }
                    EndsBy::ItsCommand => Err(anyhow!(
                        "that run is of `fence run`, and ends with its command: send SIGTERM to its pid in `fence ps`"
                    )),
                },
            };
            (client.channel)
                .send(&reply.unwrap_or_else(|error| Reply::Failed(format!("{error:#}"))))?;
        }
    }
}

fn parse_grants(texts: &[String]) -> Result<Vec<Rule>> {
    texts.iter().map(|text| parse_grant(text)).collect()
}
