//! Sends a checked request on to its forge, with the repository's token.

use std::rc::Rc;

use fence_core::printable::printable;
use hyper::StatusCode;
use hyper::http::request::Parts;
use tokio::sync::watch;

use super::endpoint::{self, Endpoint};
use super::forge::{Allowed, Forge};
use super::{lfs, push};
use crate::net::proxy::Failure;
use crate::net::routes::body::Body;
use crate::net::routes::exchange::{Outgoing, Reply, Session};

impl Forge {
    /// `pushing` has a receiver for as long as a push is under way.
    pub async fn forward(
        self: &Rc<Self>,
        session: &Session,
        allowed: Allowed,
        (head, body): (Parts, Body),
        pushing: &watch::Sender<()>,
    ) -> Result<Reply, Failure> {
        let Allowed {
            remote,
            endpoint,
            rest,
        } = allowed;
        // The path is always the policy's. To a server, `app` and `app.git` could be two repositories.
        let path = match endpoint.is_lfs() {
            true => format!("{}.git", remote.repo.stem()),
            false => remote.path.borrow().clone(),
        };
        let outgoing = Outgoing {
            server: &self.server,
            is_declared: true,
            method: head.method,
            target: path + &rest,
            headers: remote.headers(head.headers),
            body,
        };
        let mut reply = match endpoint {
            Endpoint::Push => push::forward(self, session, &remote, outgoing, pushing).await?,
            Endpoint::LfsBatch => lfs::batch(self, session, &remote, outgoing).await?,
            Endpoint::LfsTransfer(number) => lfs::transfer(self, session, number, outgoing).await?,
            _ => session.send(outgoing, &self.redactions).await?,
        };
        if reply.status() == StatusCode::UNAUTHORIZED {
            // git would ask for a password, which the route would not pass on.
            let text = remote.login.rejection(&remote.repo);
            session.policy.warn(&text);
            return Err(Failure::Refused(text));
        }
        if let Some(target) = session.keep_redirect_on_route(&mut reply, &self.server)
            && let Some((path, _)) = endpoint::split(&target)
        {
            if !remote.repo.has_path(path) {
                let (old, new) = (&remote.repo.url, printable(path));
                session.policy.warn(&format!(
                    "{old} has moved to {new}; use that in the remote and in `repos`"
                ));
            } else if !endpoint.is_lfs() {
                remote.path.replace(path.into());
            }
        }
        Ok(reply)
    }
}
