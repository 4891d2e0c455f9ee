//! The unprivileged process that holds a run together: it fills the kernel's tables, answers the
//! job's lookups and records what happens.

mod attach;
mod common;
mod control;
mod fence;
mod gate;
mod host;
mod job;
mod limits;
mod listed_sockets;
mod lookups;
mod networks;
mod notices;
mod path_watch;
mod pins;
mod prepare;
mod processes;
mod reach;
mod reload;
mod run;
mod srv;
mod standing;
mod traffic;

pub use attach::{Target, attach};
pub use common::{Options, Outcome, ensure_not_fenced};
pub use control::{Answer, Ask, Client};
pub use fence::run_tasks;
pub use prepare::Prepared;
