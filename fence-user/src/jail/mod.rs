//! What surrounds the job besides the kernel programs: namespaces, mounts, seccomp and Landlock.
//!
//! The supervisor works out a [`Spec`]. The jail's first process, [`init`], builds it with no more
//! right to any file than the user has, starts the command, and stays to relay signals.

mod aliases;
mod command;
mod descriptors;
mod executed;
mod file_rules;
mod git;
mod init;
mod inputs;
mod landlock;
mod lookup_files;
mod mounts;
mod own_directory;
mod own_files;
mod plan;
mod protect;
mod protocol;
mod relay;
mod seccomp;
mod sockets;
mod survey;
mod system;
mod walk;
mod watch;

pub use descriptors::{Inherited, PassedSocket};
pub use init::init;
pub use landlock::Landlock;
pub use lookup_files::LookupFiles;
pub use mounts::seal;
pub use own_directory::{NOTIFY_SOCKET, SocketSlot};
pub use protect::{Route, can_change};
pub use protocol::{Order, Report, Spec};
pub use sockets::bound_names;
pub use survey::{Needs, Survey, survey};
pub use watch::FileWatch;
