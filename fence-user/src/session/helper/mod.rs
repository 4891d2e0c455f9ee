//! The supervisor's end of the root helper. [`fence_wire::helper`] has the messages.
//!
//! Only forking a helper needs root. The rest runs with no privilege.

mod handle;
mod launch;
mod link;

pub use handle::{Helper, HelperExit, PendingJob};
pub use link::{Link, Verifier};
