//! fence's policies, decisions and receipts, for other programs.
//!
//! The `fence` program makes its own decisions with this crate. It does no I/O and reads no clock:
//! the caller reads the files and passes in their bytes.
//!
//! ```
//! use fence_core::{Policy, Protocol, Reason};
//!
//! let text = b"allow: ['*.example.com:443']\ndeny: [ads.example.com]";
//! let policy = Policy::parse(text, std::env::vars_os())?;
//! assert!(policy.decide("api.example.com", 443, Protocol::Tcp).is_allowed());
//!
//! let refused = policy.decide("ads.example.com", 443, Protocol::Tcp);
//! assert_eq!(refused.reason(), Some(&Reason::Denied));
//! # Ok::<(), fence_core::Error>(())
//! ```
//!
//! `examples/replay.rs` also reads a [`Receipt`].

#![forbid(unsafe_code)]
#![cfg_attr(
    not(feature = "internals"),
    allow(
        dead_code,
        unused_imports,
        reason = "only the `fence` program uses most of this"
    ),
    warn(missing_docs)
)]

mod api;
#[cfg(not(feature = "internals"))]
mod credentials;
#[cfg(not(feature = "internals"))]
mod decision;
#[cfg(not(feature = "internals"))]
mod firewall;
#[cfg(not(feature = "internals"))]
mod net;
#[cfg(not(feature = "internals"))]
mod policy;
#[cfg(not(feature = "internals"))]
mod printable;
#[cfg(not(feature = "internals"))]
mod reason;
#[cfg(not(feature = "internals"))]
mod receipt;

#[cfg(test)]
mod agreement;
#[cfg(feature = "internals")]
pub mod credentials;
#[cfg(feature = "internals")]
pub mod decision;
#[cfg(feature = "internals")]
pub mod firewall;
#[cfg(feature = "internals")]
pub mod net;
#[cfg(feature = "internals")]
pub mod policy;
#[cfg(feature = "internals")]
pub mod printable;
#[cfg(feature = "internals")]
pub mod reason;
#[cfg(feature = "internals")]
pub mod receipt;

pub use api::{Connection, Decision, Denial, Error, Policy, Receipt};
pub use net::Protocol;
pub use reason::Reason;
