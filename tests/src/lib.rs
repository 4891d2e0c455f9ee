//! A sealed lab in which the real `fence` binary meets real clients.
//!
//! [`Lab::new`] moves the calling thread into a machine of its own: a fresh root filesystem with the
//! host's `/usr` read-only, its own users, cgroup and host name, and one veth to a far side that leads
//! nowhere. From then on `std::fs` and `std::net` on that thread act inside the lab. Dropping the lab ends
//! every process and server in it. It needs root; whatever goes wrong is a panic.
//!
//! ```no_run
//! # use fence_lab::*;
//! let lab = Lab::new();
//! let server = lab.http((OTHER, 80));
//! let curl = lab.sh("curl http://other.test/");
//!
//! curl.run().succeeds(); // the control: reachable without the fence
//! let run = curl.fenced("--allow allowed.test").run().fails();
//!
//! assert_eq!(server.seen().len(), 1);
//! assert_eq!(run.receipt().denial("other.test").reason, "not_listed");
//! ```

mod action;
mod addresses;
pub mod bare_jail;
mod cgroup;
mod etc;
mod job;
mod lab;
pub mod manual;
mod network;
mod process;
pub mod receipt;
mod root;
pub mod servers;
mod system;
mod terminal;
mod wait;
mod wire;

pub use addresses::*;
pub use etc::{ALICE, Account, BOB, HOSTNAME, ROOT};
pub use job::{Job, Who};
pub use lab::{Lab, Programs};
pub use nix::sys::signal::Signal;
pub use process::{Output, Running};
pub use root::{FENCE, TOOLS_PATH};
pub use terminal::Terminal;
pub use wait::{eventually, patience};
pub use wire::{Packet, Wire};
