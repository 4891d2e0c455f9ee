//! Checks the refs of a push before any of it is sent on, and records what the forge accepts.

use std::rc::Rc;

use fence_core::decision::NamedBy;
use fence_core::policy::RefUpdate;
use fence_core::reason::Reason;
use fence_core::receipt::Push;
use hyper::{StatusCode, header};
use tokio::task::spawn_local;

use super::commands::{Commands, Reader, Unreadable};
use super::forge::{Forge, Remote};
use super::report;
use crate::net::http::Failure;
use crate::net::http::body::{self, Body};
use crate::net::http::headers::lower_case_value;
use crate::net::routes::exchange::{JobConnection, Outgoing, Reply, reply};
use crate::net::routes::memory::Share;
use crate::net::routes::pending::{Pending, had_no_effect};
use crate::net::routes::policy::ForgeNews;

/// The report, and what the forge's hooks print.
const MAX_REPLY: usize = 16 << 20;
const RESULT: &str = "application/x-git-receive-pack-result";

pub async fn forward(
    forge: &Rc<Forge>,
    job: &JobConnection,
    remote: &Rc<Remote>,
    mut outgoing: Outgoing<'_>,
) -> Result<Reply, Failure> {
    // The forge gets the very bytes that were checked, and never decodes them for itself.
    let coding = lower_case_value(&outgoing.headers, header::CONTENT_ENCODING);
    outgoing.headers.remove(header::CONTENT_ENCODING);
    let mut rest = match &*coding {
        "" | "identity" => outgoing.body,
        "gzip" | "x-gzip" => body::gunzip(outgoing.body),
        _ => {
            return Err(Failure::Malformed(
                "a push may be compressed only with gzip",
            ));
        }
    };
    let refuse = |reason, what: &str| job.refuse(&forge.server, remote.refused(reason, what));
    let mut reader = Reader::default();
    let mut share = job.memory.reserve(0)?;
    let commands = match read(&mut reader, &mut rest, job, &mut share).await? {
        Ok(commands) if commands.updates.is_empty() || commands.wants_report() => commands,
        // Without a report, the receipt could not say what the forge accepted.
        other => {
            let reason = match other {
                Err(Unreadable::TooLong) => Reason::PushTooLong,
                _ => Reason::UnsupportedPush,
            };
            let what = other.map_or_else(|why| why.to_string(), |_| "a push with no report".into());
            refuse(reason, &what);
            job.policy.warn(&format!(
                "the route to {} cannot check {what}",
                remote.repo.url
            ));
            body::discard(rest).await;
            return Err(Failure::Refused(format!("cannot check {what}")));
        }
    };

    // A push option can do more than move a ref: on Gitea, one makes the repository public.
    let has_options = commands.asks_for("push-options");
    let decide = |update: &RefUpdate| match remote.repo.decide(update) {
        Ok(()) if has_options => Err(Reason::UnsupportedPush),
        decision => decision,
    };
    let mut is_any_refused = false;
    for update in &commands.updates {
        if let Err(reason) = decide(update) {
            refuse(reason, &update.name);
            is_any_refused = true;
        }
    }
    if is_any_refused {
        body::discard(rest).await;
        let why = |update: &RefUpdate| match decide(update) {
            Err(Reason::UnsupportedPush) => "fence: push options are not allowed".into(),
            Err(reason) => format!("fence: {}", remote.why(&reason)),
            Ok(()) => "fence: another ref of this push was refused".into(),
        };
        return Ok(reply(
            StatusCode::OK,
            RESULT,
            job.memory.hold(report::refusal(&commands, why)?)?,
        ));
    }

    // Before a large push, git sends an empty one to try its login.
    if commands.updates.is_empty() {
        body::discard(rest).await;
        outgoing.body = body::full("0000");
        return job.send(outgoing, &forge.redactions).await;
    }
    let mut pushing = Pushing {
        pending: job
            .under_way
            .add(&job.policy, &remote.repo, described(&commands.updates)),
        job: job.clone(),
        remote: Rc::clone(remote),
        is_settled: false,
        _commands: share,
    };
    let forge = Rc::clone(forge);
    let body = body::chain(reader.input.into(), rest);
    let Outgoing {
        method,
        target,
        headers,
        ..
    } = outgoing;
    // On a task of its own, so that the job cannot keep a push off the record by hanging up.
    let task = spawn_local(async move {
        let server = &forge.server;
        let outgoing = Outgoing {
            server,
            named_by: NamedBy::Policy,
            method,
            target,
            headers,
            body,
        };
        let sent = pushing.job.send(outgoing, &forge.redactions).await;
        pushing.settle(sent, &commands).await
    });
    task.await.map_err(std::io::Error::other)?
}

/// `share` grows by what is read.
async fn read(
    reader: &mut Reader,
    body: &mut Body,
    job: &JobConnection,
    share: &mut Share,
) -> Result<Result<Commands, Unreadable>, Failure> {
    while let Some(bytes) = body::next(body).await? {
        // They are kept as they came, and once more as commands.
        share.add(job.memory.reserve(2 * bytes.len())?);
        if let Some(outcome) = reader.push(&bytes).transpose() {
            return Ok(outcome);
        }
    }
    Ok(Err(Unreadable::Malformed))
}

/// `a push of agent/fix at 4b825dc642cb`
fn described(updates: &[RefUpdate]) -> String {
    const NAMED: usize = 5;
    let named = updates
        .iter()
        .take(NAMED)
        .map(|RefUpdate { name, new, .. }| {
            let branch = name.strip_prefix("refs/heads/").unwrap_or(name);
            format!("{branch:.200} at {new:.12}")
        });
    let text = format!("a push of {}", Vec::from_iter(named).join(", "));
    match updates.len().saturating_sub(NAMED) {
        0 => text,
        rest => format!("{text} and {rest} more"),
    }
}

/// A push on its way. If it is dropped before its outcome is known, the receipt says so.
struct Pushing {
    pending: Pending,
    job: JobConnection,
    remote: Rc<Remote>,
    is_settled: bool,
    _commands: Share,
}

impl Pushing {
    async fn settle(
        &mut self,
        sent: Result<Reply, Failure>,
        commands: &Commands,
    ) -> Result<Reply, Failure> {
        self.is_settled = had_no_effect(&sent);
        let (head, body) = sent?.into_parts();
        let bytes = self.job.memory.collect_reply(body, MAX_REPLY).await?;
        if let Some(accepted) = report::accepted(&bytes, commands) {
            self.is_settled = true;
            for RefUpdate { name, old, new } in accepted {
                let url = self.remote.repo.url.to_string();
                self.job.policy.record(ForgeNews::Pushed(Push {
                    url,
                    name,
                    old,
                    new,
                }));
            }
        }
        Ok(Reply::from_parts(head, body::full(bytes)))
    }
}

impl Drop for Pushing {
    fn drop(&mut self) {
        if self.is_settled {
            self.pending.settle();
        } else {
            let url = self.remote.repo.url.to_string();
            self.job.policy.record(ForgeNews::PushUnconfirmed(url));
        }
    }
}
