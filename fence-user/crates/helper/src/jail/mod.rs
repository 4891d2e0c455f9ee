//! The privileged part of the jail: its mounts, and its first process up to the exec of `fence`.

pub(crate) mod calls;
mod entrance;
mod host_view;
mod init;
mod mounts;
mod overlay;
mod own_directory;
mod own_ids;
mod pins;
mod remount;

pub(crate) use entrance::Entrance;
pub(crate) use init::init;
pub(crate) use own_directory::SocketSlot;
pub(crate) use remount::remount;
