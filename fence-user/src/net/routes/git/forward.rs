//! Sends a checked request on to its forge, with the repository's token.

use std::rc::Rc;

use fence_core::decision::NamedBy;
use fence_core::printable::printable;
use hyper::StatusCode;
use hyper::http::request::Parts;

use super::endpoint::{self, Endpoint};
use super::forge::{Allowed, Forge};
use super::{lfs, push};
use crate::net::http::Failure;
use crate::net::http::body::Body;
use crate::net::routes::exchange::{JobConnection, Outgoing, Reply};

impl Forge {
    pub async fn forward(
        self: &Rc<Self>,
        job: &JobConnection,
        allowed: Allowed,
        head: Parts,
        body: Body,
    ) -> Result<Reply, Failure> {
        let Allowed {
            remote,
            endpoint,
            rest,
        } = allowed;
        // The path is always the policy's. To a server, `app` and `app.git` could be two repositories.
        let path = if endpoint.is_lfs() {
            format!("{}.git", remote.repo.stem())
        } else {
            remote.path.borrow().clone()
        };
        let outgoing = Outgoing {
            server: &self.server,
            named_by: NamedBy::Policy,
            method: head.method,
            target: path + &rest,
            headers: remote.headers(head.headers),
            body,
        };
        let mut reply = match endpoint {
            Endpoint::Push => push::forward(self, job, &remote, outgoing).await?,
            Endpoint::LfsBatch => lfs::batch(self, job, &remote, outgoing).await?,
            Endpoint::LfsTransfer(number) => lfs::transfer(self, job, number, outgoing).await?,
            Endpoint::LfsUnlock(_) => lfs::unlock(self, job, &remote, outgoing).await?,
            _ => job.send(outgoing, &self.redactions).await?,
        };
        if reply.status() == StatusCode::UNAUTHORIZED {
            // git would ask for a password, which the route would not pass on.
            let text = remote.login.rejection(&remote.repo);
            job.policy.warn(&text);
            return Err(Failure::Refused(text));
        }
        if let Some(target) = job.keep_redirect_on_route(&mut reply, &self.server)
            && let Some((path, _)) = endpoint::split(&target)
        {
            if !remote.repo.has_path(path) {
                let old = &remote.repo.url;
                let new = printable(path);
                job.policy.warn(&format!(
                    "{old} has moved to {new}; use that in the remote and in `repos`"
                ));
            } else if !endpoint.is_lfs() {
                remote.path.replace(path.into());
            }
        }
        Ok(reply)
    }
}
