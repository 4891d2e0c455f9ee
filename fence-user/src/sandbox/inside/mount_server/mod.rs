//! The mount server, which makes the job's mount calls for it. It is a child of init, with the job's
//! user and no capability. Its short-lived deputies have the capabilities of the thread that called.
//!
//! Landlock closes the host's pathname sockets, but then refuses every mount. So a seccomp filter pauses
//! those calls, and the [`MountServer`], which is outside Landlock, makes each one in the caller's
//! namespaces and with the caller's rights. A call that gets past the filter meets Landlock's refusal.

mod call;
mod deputy;
mod inner_landlock;
mod server;

pub use server::{MountServer, PAUSED_CALLS};
