//! The supervisor's end of the root helper. [`fence_wire::helper`] has the messages.

mod handle;
mod launch;
mod link;

pub use handle::{Helper, PendingJob};
pub use link::{Link, Verifier};
