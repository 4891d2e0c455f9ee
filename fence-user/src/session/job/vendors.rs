//! The way by which a renewed sign-in is confirmed with its vendor. The supervisor uses it before the job
//! starts, and the keeper from then on. Both are outside the fence, and run as the user.

use anyhow::Result;
use fence_core::net::Protocol;
use fence_core::policy::{Host, Policy};

use crate::net::http::Upstreams;
use crate::net::own_request;
use crate::sandbox::agents::{Reply, Transport};

const HTTPS_PORT: u16 = 443;

pub struct Vendors {
    pub policy: Policy,
    pub upstreams: Upstreams,
}

impl Transport for Vendors {
    fn is_listed(&self, host: &str) -> bool {
        let ports = Host::parse(host).map(|host| self.policy.listed_ports(&host));
        ports.is_some_and(|ports| ports.contains(Protocol::Tcp, HTTPS_PORT))
    }

    fn post_json(&self, host: &str, path: &str, body: String) -> Result<Reply> {
        let response = own_request::post_json(&self.upstreams, host, path, body)?;
        Ok(Reply {
            status: response.status().as_u16(),
            body: response.into_body(),
        })
    }
}
