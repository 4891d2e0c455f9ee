//! The privileged part of the jail: its mounts, and its first process up to the exec of `fence`.

mod init;
mod mounts;
mod own_directory;
mod plan;
mod remount;

pub use init::INIT_ARGUMENT;
pub(crate) use init::init;
pub(crate) use own_directory::SocketSlot;
pub use own_directory::{JAIL_EVENTS, NOTIFY_SOCKET, SOCKETS};
pub use plan::{Action, Outcome, Plan, Setup, TerminalAlias};
pub(crate) use remount::remount;
