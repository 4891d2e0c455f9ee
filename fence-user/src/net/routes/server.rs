//! Accepts the job's connections to its routes, and answers their requests.

use std::convert::Infallible;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use fence_core::policy::Server;
use fence_core::reason::Reason;
use fence_core::receipt::Kind;
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper::{Request, header};
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, watch};
use tokio::task::spawn_local;
use tokio::time::timeout;

use super::client::Client;
use super::exchange::{JobConnection, Reply};
use super::policy::{Refused, RoutePolicy};
use super::setup::{Service, Setup};
use crate::net::http::body;
use crate::net::http::{self, Failure, MAX_CONNECTIONS};
use crate::os::accept::accept;

/// How long the body of a refused request is read, so that its client gets to see the refusal.
const DISCARD_TIME: Duration = Duration::from_secs(5);
/// How long fence waits at the end of a run for a forge to report on a push.
const REPORT_TIME: Duration = Duration::from_secs(10);

pub struct RouteServer {
    policy: Rc<dyn RoutePolicy>,
    client: Rc<Client>,
    permits: Arc<Semaphore>,
    /// Has a receiver for each push that has not been reported on.
    pushing: watch::Sender<()>,
}

impl RouteServer {
    /// Serves on tasks of the current runtime. `listeners` has those of each route, in order.
    pub fn serve(
        setup: &Setup,
        listeners: Vec<Vec<std::net::TcpListener>>,
        policy: Rc<dyn RoutePolicy>,
    ) -> io::Result<Rc<Self>> {
        let routes = Rc::new(Self {
            client: Client::new(Rc::clone(&policy), setup.tls.clone()).into(),
            policy,
            permits: Semaphore::new(MAX_CONNECTIONS).into(),
            pushing: watch::Sender::new(()),
        });
        for (service, listeners) in setup.services.iter().zip(listeners) {
            for listener in listeners {
                let port = listener.local_addr()?.port();
                let listener = http::listen(listener)?;
                spawn_local(Rc::clone(&routes).accept(listener, port, Rc::clone(service)));
            }
        }
        Ok(routes)
    }

    /// Waits briefly for the reports of pushes that the job did not wait for.
    pub async fn flush(&self) {
        let _ = timeout(REPORT_TIME, self.pushing.closed()).await;
    }

    async fn accept(self: Rc<Self>, listener: TcpListener, port: u16, service: Rc<Service>) {
        loop {
            let (stream, client) = accept(&listener).await;
            let Some(caller) = self.policy.caller(client) else {
                continue;
            };
            let Ok(permit) = Arc::clone(&self.permits).try_acquire_owned() else {
                let refused = Refused {
                    kind: Kind::Request,
                    reason: Reason::ProxyFull,
                    path: String::new(),
                    detail: Some(format!("a connection beyond {MAX_CONNECTIONS}")),
                    quiet: false,
                };
                self.policy.refused(&caller, service.server(), refused);
                continue;
            };
            let job = JobConnection {
                policy: Rc::clone(&self.policy),
                client: Rc::clone(&self.client),
                caller,
                port,
            };
            let routes = Rc::clone(&self);
            let service = Rc::clone(&service);
            let _ = stream.set_nodelay(true);
            spawn_local(async move {
                let answer = service_fn(|request| async {
                    let reply = routes.answer(&service, &job, request).await;
                    Ok::<_, Infallible>(reply.unwrap_or_else(|failure| job.failure(&failure)))
                });
                let connection =
                    http::server_settings().serve_connection(TokioIo::new(stream), answer);
                let _ = connection.with_upgrades().await;
                drop(permit);
            });
        }
    }

    async fn answer(
        &self,
        service: &Service,
        job: &JobConnection,
        request: Request<Incoming>,
    ) -> Result<Reply, Failure> {
        let (head, body) = request.map(body::incoming).into_parts();
        let refused = match service {
            Service::Api(api) => match api.check(job, &head) {
                Ok(allowed) => return api.forward(job, allowed, head, body).await,
                Err(refused) => refused,
            },
            Service::Forge(forge) => match forge.check(job, &head) {
                Ok(allowed) => {
                    return forge.forward(job, allowed, head, body, &self.pushing).await;
                }
                Err(refused) => refused,
            },
        };
        let failure = self.refuse(job, service.server(), refused);
        // Reading the body would make hyper tell a waiting client to send it.
        if !head.headers.contains_key(header::EXPECT) {
            let _ = timeout(DISCARD_TIME, body::discard(body)).await;
        }
        Err(failure)
    }

    fn refuse(&self, job: &JobConnection, server: &Server, refused: Refused) -> Failure {
        let path = fence_core::printable::printable(&refused.path);
        let why = refused.reason.why();
        let failure = Failure::Refused(format!("denied {server}{path}: {why}"));
        self.policy.refused(&job.caller, server, refused);
        failure
    }
}
