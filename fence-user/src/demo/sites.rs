//! The hosts of the demo's network.

use std::net::Ipv4Addr;

pub struct Site {
    pub name: &'static str,
    pub address: Ipv4Addr,
}

pub const ALLOWED: Site = Site {
    name: "allowed.test",
    address: Ipv4Addr::new(192, 0, 2, 10),
};
pub const BLOCKED: Site = Site {
    name: "blocked.test",
    address: Ipv4Addr::new(192, 0, 2, 20),
};
pub const RESOLVER: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 53);
