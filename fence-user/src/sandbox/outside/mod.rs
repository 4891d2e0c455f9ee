//! The outside ends of a jail: builds it, hands it a command, and stands in for that command to the
//! user's shell.
//!
//! This runs in the supervisor and in `fence exec`, with no capability. `group_probe` is a child of
//! `fence exec`. The other ends are in `sandbox::inside`, and the messages in [`fence_wire::jail`].

mod build;
mod caller;
pub mod codex;
mod descriptors;
mod ending;
mod group_probe;
mod job_control;
mod overlays;
mod restrictions;

pub use build::{
    ListenRequests, PendingJail, ReadyJail, mount_setup, send_unless_gone, wait_until_confined,
};
pub use caller::{Caller, own_attributes};
pub use descriptors::PassedSocket;
pub use ending::Ending;
pub use group_probe::GroupProbe;
pub use job_control::{Job, Parent};
pub use overlays::Overlays;
pub use restrictions::{allow_moves_in_sandboxes, choose_landlock, choose_mounting};
