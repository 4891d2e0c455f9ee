//! The connections that fence makes for the job, through its proxy and on its routes: what the
//! firewall says of each, and what is recorded.
//!
//! The supervisor runs this, as the user. Every such connection comes from [`Dialer::connect`].

mod dialer;
mod proxy;
mod proxy_connection;
mod record;
mod routes;

pub use dialer::Dialer;
