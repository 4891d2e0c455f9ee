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
#![warn(missing_docs)]

#[cfg(test)]
mod agreement;
mod api;

// These are public for the `fence` program. They may change in any release, so the documentation
// leaves them out.
#[doc(hidden)]
pub mod credentials;
#[doc(hidden)]
pub mod decision;
#[doc(hidden)]
pub mod firewall;
#[doc(hidden)]
pub mod net;
#[doc(hidden)]
pub mod origin;
#[doc(hidden)]
pub mod policy;
#[doc(hidden)]
pub mod printable;
#[doc(hidden)]
pub mod reason;
#[doc(hidden)]
pub mod receipt;
#[doc(hidden)]
pub mod warning;

pub use api::{Connection, Decision, Denial, Error, Policy, Receipt};
#[doc(inline)]
pub use {net::Protocol, reason::Reason};
