//! Works out the job's view of the files: what is read-only, hidden, the job's own or watched.
//!
//! The supervisor runs this code, and it only reads. [`plan_mounts`] returns the mounts, with a list
//! of what must be made before they can be mounted. `prepare` makes those things.
//!
//! A rule such as `--hide PATH` takes this way to its mount:
//!
//! 1. [`patterns`] replaces a pattern with the paths that match it.
//! 2. [`file_rules`] asks for `MountRequest::Hidden(By::Policy)` at each path.
//! 3. [`protect`] files that request under the real path, and keeps the way there from changing.
//! 4. [`steps`] weighs it against the other [`requests`], and lists an `Action::Hide`.
//! 5. The session (`job/files.rs`, `job/build.rs`) sends the list to the jail, with `outside/build.rs`.
//! 6. The jail's first process mounts an empty file or directory there, in the helper's
//!    `jail/mounts.rs`.

mod aliases;
pub(super) mod copy;
pub(super) mod credentials;
mod extent;
mod file_plan;
mod file_rules;
pub(super) mod followed;
mod gh;
mod git_program;
pub(super) mod holdings;
mod inputs;
mod layout;
mod lookup_files;
pub(super) mod mount_points;
pub(super) mod own_files;
mod patterns;
pub(super) mod private;
pub(super) mod protect;
pub(super) mod repositories;
pub(super) mod requests;
pub(super) mod scrubber;
mod sockets;
mod ssh;
pub(super) mod steps;
mod system;
mod trial;
pub(super) mod watch;

pub use file_plan::{FilePlan, load_tables, plan_mounts};
pub use inputs::{Inputs, RouteCredentials};
pub use layout::Layout;
pub(super) use layout::{Made, complete};
pub use requests::MountRequests;
pub use sockets::bound_names;
pub use steps::originals;
pub use trial::for_trial;
