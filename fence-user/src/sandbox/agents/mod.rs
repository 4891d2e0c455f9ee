//! What fence knows of the coding agents' files, and how it keeps the job's copies of their sign-ins
//! and sessions in step with the user's.
//!
//! The planner reads the tables in [`spec`]. The supervisor makes the first copies before the job
//! starts, and from then on the keeper passes on changes. All run as the job's user.

pub mod json;
mod location;
pub(super) mod sessions;
pub(super) mod sign_in;
pub(super) mod spec;
pub(super) mod store;

pub use sign_in::{Reply, Transport};
pub use spec::{agent_directories, has_agent_with_sandbox, sign_in_files};
