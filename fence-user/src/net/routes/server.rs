//! Accepts the job's connections to its routes, and answers their requests.

use std::cell::Cell;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use fence_core::policy::Server;
use fence_core::reason::Reason;
use fence_core::receipt::{Actor, Kind};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper::{Request, header};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, UnixListener};
use tokio::sync::Semaphore;
use tokio::task::spawn_local;
use tokio::time::timeout;

use super::client::{Caller, Client, MAX_BUFFER};
use super::exchange::{JobConnection, Reply};
use super::forge_api;
use super::git::Forge;
use super::memory::Memory;
use super::pending::UnderWay;
use super::policy::{Refused, RoutePolicy};
use super::setup::{Service, Setup};
use crate::net::http::body;
use crate::net::http::{self, Failure, MAX_CONNECTIONS};
use crate::os::accept::{accept, accept_unix};

/// How long the body of a refused request is read, so that its client gets to see the refusal.
const DISCARD_TIME: Duration = Duration::from_secs(5);
/// How long fence waits at the end of a run for a forge to answer a push or a new pull request.
const REPORT_TIME: Duration = Duration::from_secs(10);

pub struct RouteServer {
    policy: Rc<dyn RoutePolicy>,
    client: Rc<Client>,
    memory: Memory,
    under_way: Rc<UnderWay>,
    permits: Arc<Semaphore>,
    connections_made: Cell<u64>,
}

/// Where a connection of the job's arrived.
#[derive(Clone)]
enum Entrance {
    Port(u16, Rc<Service>),
    /// It leads to the API of each of these, of which there is at least one.
    GhSocket(Rc<[Rc<Forge>]>),
}

impl RouteServer {
    /// Serves on tasks of the current runtime. `listeners` has those of each route, in order.
    pub fn serve(
        setup: &Setup,
        listeners: Vec<Vec<std::net::TcpListener>>,
        gh_socket: Option<std::os::unix::net::UnixListener>,
        policy: Rc<dyn RoutePolicy>,
    ) -> io::Result<Rc<Self>> {
        let routes = Rc::new(Self {
            client: Client::new(Rc::clone(&policy), setup.tls.clone()).into(),
            policy,
            memory: Memory::default(),
            under_way: Rc::default(),
            permits: Semaphore::new(MAX_CONNECTIONS).into(),
            connections_made: Cell::new(0),
        });
        for (service, listeners) in setup.services.iter().zip(listeners) {
            for listener in listeners {
                let entrance = Entrance::Port(listener.local_addr()?.port(), Rc::clone(service));
                spawn_local(Rc::clone(&routes).accept_at_port(http::listen(listener)?, entrance));
            }
        }
        let forges = Rc::<[_]>::from_iter(setup.forges().cloned());
        if let Some(listener) = gh_socket.filter(|_| !forges.is_empty()) {
            listener.set_nonblocking(true)?;
            let listener = UnixListener::from_std(listener)?;
            spawn_local(Rc::clone(&routes).accept_at_socket(listener, Entrance::GhSocket(forges)));
        }
        Ok(routes)
    }

    /// Waits briefly for the forges' answers that the job did not wait for.
    pub async fn flush(&self) {
        let _ = timeout(REPORT_TIME, self.under_way.finished()).await;
    }

    async fn accept_at_port(self: Rc<Self>, listener: TcpListener, entrance: Entrance) {
        loop {
            let (stream, client) = accept(&listener).await;
            if let Some(actor) = self.policy.caller(client) {
                let _ = stream.set_nodelay(true);
                http::limit_backlog(&stream);
                self.admit(stream, actor, entrance.clone());
            }
        }
    }

    /// Only the jail has this socket.
    async fn accept_at_socket(self: Rc<Self>, listener: UnixListener, entrance: Entrance) {
        loop {
            let stream = accept_unix(&listener).await;
            if let Some(pid) = stream.peer_cred().ok().and_then(|it| it.pid()) {
                let actor = self.policy.process(pid.cast_unsigned());
                self.admit(stream, actor, entrance.clone());
            }
        }
    }

    fn admit(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        actor: Arc<Actor>,
        entrance: Entrance,
    ) {
        let (port, server) = match &entrance {
            Entrance::Port(port, service) => (Some(*port), service.server()),
            Entrance::GhSocket(forges) => (None, &forges[0].server),
        };
        let number = self
            .connections_made
            .replace(self.connections_made.get() + 1);
        let job = JobConnection {
            policy: Rc::clone(&self.policy),
            client: Rc::clone(&self.client),
            memory: self.memory.clone(),
            under_way: Rc::clone(&self.under_way),
            caller: Caller { actor, number },
            port,
        };
        let Ok(permit) = Arc::clone(&self.permits).try_acquire_owned() else {
            let refused = Refused {
                kind: Kind::Request,
                reason: Reason::ProxyFull,
                path: String::new(),
                detail: Some(format!("a connection beyond {MAX_CONNECTIONS}")),
                quiet: false,
            };
            return job.refuse(server, refused);
        };
        spawn_local(async move {
            let service = service_fn(|request| async {
                match answer(&entrance, &job, request).await {
                    // The client sees what it would have without a route, and may try again.
                    Err(Failure::Closed) => Err(Failure::Closed),
                    reply => Ok(reply.unwrap_or_else(|failure| job.failure(&failure))),
                }
            });
            let mut settings = http::server_settings();
            // A client that gives up only closes its end, and its request to the server must end too.
            settings.half_close(false).max_buf_size(MAX_BUFFER);
            let connection = settings.serve_connection(TokioIo::new(stream), service);
            let _ = connection.with_upgrades().await;
            drop(permit);
        });
    }
}

async fn answer(
    entrance: &Entrance,
    job: &JobConnection,
    request: Request<Incoming>,
) -> Result<Reply, Failure> {
    let (head, body) = request.map(body::incoming).into_parts();
    let service = match entrance {
        Entrance::Port(_, service) => service,
        Entrance::GhSocket(forges) => {
            return forge_api::answer_by_host(forges, job, head, body).await;
        }
    };
    let refused = match &**service {
        Service::Api(api) => match api.check(job, &head) {
            Ok(allowed) => return api.forward(job, allowed, head, body).await,
            Err(refused) => refused,
        },
        Service::Forge(forge) => match forge.check(job, &head) {
            Ok(allowed) => return forge.forward(job, allowed, head, body).await,
            Err(refused)
                if refused.reason == Reason::OutsideRoute
                    && forge_api::is_asked(forge, job, &head) =>
            {
                return forge_api::answer(forge, job, head, body).await;
            }
            Err(refused) => refused,
        },
    };
    let failure = refuse(job, service.server(), refused);
    // Reading the body would make hyper tell a waiting client to send it.
    if !head.headers.contains_key(header::EXPECT) {
        let _ = timeout(DISCARD_TIME, body::discard(body)).await;
    }
    Err(failure)
}

fn refuse(job: &JobConnection, server: &Server, refused: Refused) -> Failure {
    let path = fence_core::printable::printable(&refused.path);
    let why = refused.reason.why();
    let failure = Failure::Refused(format!("denied {server}{path}: {why}"));
    job.refuse(server, refused);
    failure
}
