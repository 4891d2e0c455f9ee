//! The job's traffic, as the supervisor handles it: lookups, the proxy, the routes, and the kernel's
//! maps. Nothing here has a privilege.

pub mod dns;
pub mod http;
pub mod kernel;
pub mod own_request;
pub mod proxy;
pub mod routes;
