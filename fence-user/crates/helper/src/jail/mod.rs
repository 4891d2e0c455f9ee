//! The privileged part of the jail: its mounts, and its first process up to the exec of `fence`.

mod calls;
mod host_view;
mod init;
mod mounts;
mod overlay;
mod own_directory;
mod own_ids;
mod pins;
mod remount;

pub(crate) use init::init;
pub(crate) use own_directory::SocketSlot;
pub(crate) use remount::remount;
