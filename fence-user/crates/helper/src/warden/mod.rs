//! The warden: the process that tells the keeper who changes the user's files, and mounts in the running
//! jail. [`fence_wire::warden`] has the messages.
//!
//! It is the first process of a PID namespace around the jail's. So the job can neither see nor signal it,
//! the job dies if it does, and fanotify gives it a pid for the job's processes and for no other.
//!
//! It runs as the job's user. It keeps the capabilities to mount and to use fanotify, and enables a third
//! only to find a directory by its handle. It opens nothing of the user's but directories.

mod alarm;
mod btrfs;
mod changed;
mod covers;
mod directories;
mod events;
mod host;
mod interests;
mod keeper;
mod marks;
mod process;
mod requests;
mod state;
mod temporaries;

pub(crate) use process::serve;
