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
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, header};
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, watch};
use tokio::task::spawn_local;
use tokio::time::timeout;

use super::body;
use super::client::Client;
use super::exchange::{Reply, Session};
use super::policy::{GatewayPolicy, Refused};
use super::setup::{Service, Setup};
use crate::net::proxy::Failure;
use crate::os::accept::accept;

const MAX_CONNECTIONS: usize = 1024;
/// How long the body of a refused request is read, so that its client gets to see the refusal.
const DISCARD_TIME: Duration = Duration::from_secs(5);
/// How long fence waits at the end of a run for a forge to report on a push.
const REPORT_TIME: Duration = Duration::from_secs(10);

pub struct Gateway {
    policy: Rc<dyn GatewayPolicy>,
    client: Rc<Client>,
    permits: Arc<Semaphore>,
    /// Has a receiver for each push that has not been reported on.
    pushing: watch::Sender<()>,
}

impl Gateway {
    /// Serves on tasks of the current runtime. `listeners` has those of each route, in order.
    pub fn serve(
        setup: &Setup,
        listeners: Vec<Vec<std::net::TcpListener>>,
        policy: Rc<dyn GatewayPolicy>,
    ) -> io::Result<Rc<Self>> {
        let gateway = Rc::new(Self {
            client: Client::new(Rc::clone(&policy), setup.tls.clone()).into(),
            policy,
            permits: Semaphore::new(MAX_CONNECTIONS).into(),
            pushing: watch::Sender::new(()),
        });
        for (service, listeners) in setup.services.iter().zip(listeners) {
            for listener in listeners {
                listener.set_nonblocking(true)?;
                rustix::net::listen(&listener, MAX_CONNECTIONS as i32)?;
                let port = listener.local_addr()?.port();
                let listener = TcpListener::from_std(listener)?;
                spawn_local(Rc::clone(&gateway).accept(listener, port, Rc::clone(service)));
            }
        }
        Ok(gateway)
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
            let session = Session {
                policy: Rc::clone(&self.policy),
                client: Rc::clone(&self.client),
                caller,
                port,
            };
            let (gateway, service) = (Rc::clone(&self), Rc::clone(&service));
            let _ = stream.set_nodelay(true);
            spawn_local(async move {
                let answer = service_fn(|request| async {
                    let reply = gateway.answer(&service, &session, request).await;
                    Ok::<_, Infallible>(reply.unwrap_or_else(|failure| session.failure(&failure)))
                });
                // A client may close its sending side once the request is out, as `nc` does.
                let connection = (http1::Builder::new()
                    .half_close(true)
                    .title_case_headers(true))
                .serve_connection(TokioIo::new(stream), answer);
                let _ = connection.with_upgrades().await;
                drop(permit);
            });
        }
    }

    async fn answer(
        &self,
        service: &Service,
        session: &Session,
        request: Request<Incoming>,
    ) -> Result<Reply, Failure> {
        let (head, body) = request.map(body::incoming).into_parts();
        let refused = match service {
            Service::Api(api) => match api.check(session, &head) {
                Ok(allowed) => return api.forward(session, allowed, (head, body)).await,
                Err(refused) => refused,
            },
            Service::Forge(forge) => match forge.check(session, &head) {
                Ok(allowed) => {
                    return (forge.forward(session, allowed, (head, body), &self.pushing)).await;
                }
                Err(refused) => refused,
            },
        };
        let failure = self.refuse(session, service.server(), refused);
        // Reading the body would make hyper tell a waiting client to send it.
        if !head.headers.contains_key(header::EXPECT) {
            let _ = timeout(DISCARD_TIME, body::discard(body)).await;
        }
        Err(failure)
    }

    fn refuse(&self, session: &Session, server: &Server, refused: Refused) -> Failure {
        let (path, why) = (
            fence_core::printable::printable(&refused.path),
            refused.reason.why(),
        );
        let failure = Failure::Refused(format!("denied {server}{path}: {why}"));
        self.policy.refused(&session.caller, server, refused);
        failure
    }
}
