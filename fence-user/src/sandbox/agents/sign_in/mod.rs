//! Keeps the job's copies of an agent's sign-in files in step with the user's.
//!
//! Every change that the user makes reaches the job. Of the job's changes, only those to the listed keys
//! reach the user, and only for the same account. That must happen at once: a renewal makes the old
//! refresh token useless.
//!
//! The supervisor makes the copies. The keeper does the rest, as the user, outside the fence.

mod account;
mod file;
mod renewal;
mod shared_file;
mod spec;
mod sync;
#[cfg(test)]
mod tests;
mod vendor;

pub use file::{KeyFilter, SignInFile};
pub use renewal::Renewals;
pub use spec::{SignInSpec, TokenEndpoint};
pub use sync::SignIn;
pub use vendor::{Reply, Transport};
