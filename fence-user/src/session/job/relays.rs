//! The job's proxy and its routes, which are the only traffic that passes through the supervisor.

use std::os::unix::net::UnixListener;
use std::rc::Rc;

use anyhow::Result;
use fence_core::decision::{BlockedProxies, Environment};
use fence_core::warning::Warning;

use super::route_addresses;
use crate::net::dns::Stub;
use crate::net::proxy::{self, Proxy};
use crate::net::routes::{self, RouteServer};
use crate::os::privilege;
use crate::session::live::outbound::Dialer;
use crate::session::live::parts::Live;
use crate::session::stages::Session;

pub struct Relays {
    pub proxy: proxy::Setup,
    pub routes: Option<routes::Setup>,
    /// The addresses of the upstream proxies, if they have been looked up yet.
    upstream_proxies: Option<BlockedProxies>,
}

/// The relays, while they are served.
pub struct Serving {
    proxy: Rc<Proxy<Dialer>>,
    route_server: Option<Rc<RouteServer>>,
}

impl Relays {
    /// Reads the routes' credentials.
    pub fn configure(session: &mut Session) -> Result<Self> {
        let proxy = proxy::Setup::new(session.policy(), std::env::vars_os().collect())?;
        if let Some(name) = proxy.ignored {
            session.warn([Warning::SetUp(format!(
                "ignoring {name}: under a locked policy, only its `upstream_proxy` names a proxy"
            ))]);
        }
        let mut routes = None;
        if session.options.purpose.is_users_run() {
            routes = routes::Setup::new(&session.loaded, &session.context)?;
        }
        if let Some(routes) = &mut routes {
            session.warn(routes.warnings.drain(..));
        }
        // A lookup parses DNS replies, so root leaves it until it has given up uid 0.
        let upstream_proxies = if privilege::is_root() {
            None
        } else {
            Some(proxy.blocked()?)
        };
        Ok(Self {
            proxy,
            routes,
            upstream_proxies,
        })
    }

    /// How many loopback ports the routes need.
    pub fn route_ports(&self) -> usize {
        self.routes.as_ref().map_or(0, routes::Setup::ports)
    }

    /// Looks up the servers that the job must not reach directly.
    pub fn environment(&self, session: &mut Session) -> Result<Environment> {
        let proxies = match &self.upstream_proxies {
            Some(proxies) => proxies.clone(),
            None => self.proxy.blocked()?,
        };
        let mut warnings = Vec::new();
        let route_addresses = route_addresses::resolve(session.policy(), &mut warnings);
        session.warn(warnings);
        Ok(Environment {
            proxies,
            route_addresses,
            ..Environment::default()
        })
    }

    /// Accepts the job's connections, on tasks of the current runtime.
    pub fn serve(
        &self,
        live: &Live,
        stub: &mut Stub,
        gh_socket: Option<UnixListener>,
    ) -> Result<Serving> {
        let dialer = || Dialer::new(&live.lookups, &live.policy, self.proxy.upstreams.clone());
        let mut route_server = None;
        if let Some(routes) = &self.routes {
            let listeners = std::mem::take(&mut stub.routes);
            route_server = Some(RouteServer::serve(
                routes,
                listeners,
                gh_socket,
                Rc::new(dialer()),
            )?);
        }
        // An unused proxy's port stays bound, so that nothing else can take it.
        let listeners = if self.proxy.is_served() {
            std::mem::take(&mut stub.proxy)
        } else {
            Vec::new()
        };
        let proxy = Proxy::serve(listeners, dialer())?;
        Ok(Serving {
            proxy,
            route_server,
        })
    }
}

impl Serving {
    /// Lets the connections finish what the job sent just before it exited.
    pub async fn flush(self) {
        self.proxy.flush().await;
        if let Some(route_server) = self.route_server {
            route_server.flush().await;
        }
    }
}
