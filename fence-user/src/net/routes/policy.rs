//! The interface between the routes and the code that connects and records for them.

use std::net::SocketAddr;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;

use fence_core::decision::NamedBy;
use fence_core::policy::Server;
use fence_core::reason::Reason;
use fence_core::receipt::{Actor, Kind, PullRequest, Push, Unconfirmed};
use tokio::net::TcpStream;

use crate::net::http::{Failure, Traffic};

pub type LocalFuture<'a, T> = Pin<Box<dyn Future<Output = T> + 'a>>;
pub type Connected = (TcpStream, Rc<dyn Link>);

/// Decides where the routes may connect, and records what they do.
pub trait RoutePolicy {
    /// The process that connected from `client`. `None` if it is not fenced: other users can reach
    /// the port too.
    fn caller(&self, client: SocketAddr) -> Option<Arc<Actor>>;
    /// A process of the job, as it is now.
    fn process(&self, pid: u32) -> Arc<Actor>;
    /// Resolves and vets `server`, and connects to it, through the upstream proxy if there is one.
    fn connect<'a>(
        &'a self,
        caller: &'a Arc<Actor>,
        server: &'a Server,
        named_by: NamedBy,
    ) -> LocalFuture<'a, Result<Connected, Failure>>;
    /// Records a denial.
    fn refused(&self, caller: &Arc<Actor>, server: &Server, refused: Refused);
    fn record(&self, news: ForgeNews);
    /// Tells the user of a fault that the job's client is likely to hide.
    fn warn(&self, text: &str);
}

/// What the receipt is to say of a forge.
pub enum ForgeNews {
    Sending(Unconfirmed),
    Pushed(Push),
    Opened(PullRequest),
    /// What was sent under this number has its outcome on record.
    Answered(u64),
    /// A push to this URL will get no report.
    PushUnconfirmed(String),
}

/// The record and the policy of one connection to a server.
pub trait Link {
    /// Notes that one more of the job's connections, made by `caller`, uses it.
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
