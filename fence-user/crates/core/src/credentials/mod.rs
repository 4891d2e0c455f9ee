//! Which well-known credentials a job gets: those of the services that it may reach.
//!
//! A key for a host that is off the list has no honest use in the job. `policies/credentials.toml`
//! says where credentials are kept, and for which service.

mod formats;
mod headers;
mod location;
mod logins;
mod reach;
mod redactions;
mod sieve;
mod table;
mod variables;

pub use formats::HIDDEN;
pub use location::Location;
pub use logins::{logins, without_logins};
pub use reach::{Reach, ServiceHost};
pub use redactions::Redactions;
pub use sieve::Sifted;
pub use table::{Format, Service, TABLE};
pub use variables::{VariableScreen, Variables};
