//! The interface between the routes and the code that connects and records for them.

use std::net::SocketAddr;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;

use fence_core::decision::NamedBy;
use fence_core::policy::Server;
use fence_core::reason::Reason;
use fence_core::receipt::{Actor, Kind, Push};
use tokio::net::TcpStream;

use crate::net::http::{Failure, Traffic};

pub type LocalFuture<'a, T> = Pin<Box<dyn Future<Output = T> + 'a>>;
pub type Connected = (TcpStream, Rc<dyn Link>);

/// Decides where the routes may connect, and records what they do.
pub trait RoutePolicy {
    /// The process that connected from `client`. `None` if it is not fenced: other users can reach
    /// the port too.
    fn caller(&self, client: SocketAddr) -> Option<Arc<Actor>>;
    /// Resolves and vets `server`, and connects to it, through the upstream proxy if there is one.
    fn connect<'a>(
        &'a self,
        caller: &'a Arc<Actor>,
        server: &'a Server,
        named_by: NamedBy,
    ) -> LocalFuture<'a, Result<Connected, Failure>>;
    /// Records a denial.
    fn refused(&self, caller: &Arc<Actor>, server: &Server, refused: Refused);
    /// Records a ref that a forge has accepted.
    fn pushed(&self, push: Push);
    /// Records that a push to `url` was sent on, and its outcome is not known.
    fn push_unconfirmed(&self, url: &str);
    /// Tells the user of a fault that the job's client is likely to hide.
    fn warn(&self, text: &str);
}

/// The record and the policy of one connection to a server.
pub trait Link {
    /// Notes that a request of `caller` is about to be sent on it.
    fn used_by(&self, caller: &Arc<Actor>);
    fn count(&self, traffic: Traffic);
    /// Completes when a deny rule has come to cover the server.
    fn revoked(&self) -> LocalFuture<'_, ()>;
}

/// A request, a repository or a ref that a route refused.
#[derive(Debug)]
pub struct Refused {
    pub kind: Kind,
    pub reason: Reason,
    pub path: String,
    /// The method or the ref.
    pub detail: Option<String>,
    pub quiet: bool,
}
