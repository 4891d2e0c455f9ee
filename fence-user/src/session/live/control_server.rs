//! Answers `fence ps`, `report`, `reload`, `allow`, `stop` and `detach`.

use std::cell::Cell;
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use fence_core::policy::{PolicySummary, Rule, overruled_by_routes, parse_grant};
use fence_core::receipt::{GrantedBy, Receipt, Requester};
use tokio::sync::mpsc;

use super::fence::Fence;
use super::policy::LivePolicy;
use super::stop::StopRequests;
use crate::os::channel::AsyncChannel;
use crate::policy_files::Reread;
use crate::session::children::file_reader::FileReader;
use crate::session::control::{Description, Gate, Listener, Preview, Request, client_of, reply};

pub struct ControlServer {
    pub fence: Rc<Fence>,
    pub policy: Rc<LivePolicy>,
    pub reader: Rc<FileReader>,
    pub description: Description,
    pub ends_by: EndsBy,
    /// How often any client has had the policy read. The file reader remembers only the last time.
    pub reads: Cell<u64>,
}

/// The policy as one client had it read.
struct Read {
    number: u64,
    summary: PolicySummary,
}

/// What ends a run.
pub enum EndsBy {
    /// `fence stop`, or else the end of its command.
    Stop(Rc<StopRequests>),
    /// Gets who has asked for it.
    Detach(mpsc::Sender<Option<Requester>>),
}

impl ControlServer {
    /// Answers on tasks of the current runtime.
    pub fn serve(self, listener: Listener, gate: Rc<Gate>) -> Result<()> {
        let server = Rc::new(self);
        Ok(listener.accept_all(gate, move |client| {
            tokio::task::spawn_local(Rc::clone(&server).serve_client(client));
        })?)
    }

    async fn serve_client(
        self: Rc<Self>,
        client: AsyncChannel<Description, Request>,
    ) -> Result<()> {
        let mut last_read = None;
        let asker = || client_of(&client);
        loop {
            match client.receive().await? {
                Request::Describe => client.send(&self.description).await?,
                Request::Receipt(to) => reply(to, Ok(self.receipt())).await,
                Request::Reread(to) => {
                    reply(to, self.note_mistake(self.reread(&mut last_read).await)).await
                }
                Request::Apply(to) => reply(to, self.apply(last_read.take(), asker()).await).await,
                Request::CheckGrants(rules, to) => reply(to, self.check_grants(&rules)).await,
                Request::Grant(rules, to) => reply(to, self.grant(&rules, asker())).await,
                Request::Detach(to) => reply(to, self.detach(asker())).await,
                Request::Stop(to) => match self.stop_requests() {
                    Ok(requests) => requests.add(to),
                    Err(error) => reply(to, Err(error)).await,
                },
            }
        }
    }

    fn receipt(&self) -> Receipt {
        self.fence.drain_events();
        self.fence.peek(|recorder| recorder.receipt().clone())
    }

    /// Leaves the policy in `last_read`, or nothing if it cannot be applied.
    async fn reread(&self, last_read: &mut Option<Read>) -> Result<Preview> {
        *last_read = None;
        let number = self.reads.get() + 1;
        self.reads.set(number);
        let Reread { summary, warnings } = self.reader.reread().await?;
        let changes = self.policy.preview(summary.clone())?;
        *last_read = Some(Read { number, summary });
        Ok(Preview {
            widened: changes.widened,
            narrowed: changes.narrowed,
            warnings,
        })
    }

    async fn apply(&self, last_read: Option<Read>, by: Option<Requester>) -> Result<()> {
        let read = last_read.context("no policy has been read")?;
        ensure!(
            read.number == self.reads.get(),
            "another reload has read the policy since, so this one changed nothing: reload again"
        );
        self.note_mistake(self.policy.reload(read.summary, by))?;
        self.reader.commit().await
    }

    /// Returns warnings.
    fn check_grants(&self, texts: &[String]) -> Result<Vec<String>> {
        let policy = self.fence.policy().with_grants(&parse_grants(texts)?)?;
        Ok(Vec::from_iter(overruled_by_routes(&policy)))
    }

    fn grant(&self, texts: &[String], by: Option<Requester>) -> Result<()> {
        self.policy
            .grant(&parse_grants(texts)?, &GrantedBy::Allow, None, by.as_ref())
    }

    fn note_mistake<T>(&self, result: Result<T>) -> Result<T> {
        let mistake = result.as_ref().err().map(|error| format!("{error:#}"));
        self.policy.mistake.replace(mistake);
        result
    }

    fn detach(&self, by: Option<Requester>) -> Result<()> {
        let EndsBy::Detach(requests) = &self.ends_by else {
            bail!(
                "that run is not attached: it was started by `fence run` or `fence start`, and its fence stays until it ends"
            );
        };
        // If one is waiting already, the run is about to end.
        let _ = requests.try_send(by);
        Ok(())
    }

    fn stop_requests(&self) -> Result<&StopRequests> {
        match &self.ends_by {
            EndsBy::Stop(requests) => Ok(requests),
            EndsBy::Detach(_) => bail!("that run is attached: end it with `fence detach`"),
        }
    }
}

fn parse_grants(texts: &[String]) -> Result<Vec<Rule>> {
    texts.iter().map(|text| parse_grant(text)).collect()
}
