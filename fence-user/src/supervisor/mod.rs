//! The unprivileged process that holds a run together: it fills the kernel's tables, answers the
//! job's lookups and records what happens.

mod attach;
mod control;
mod fence;
mod gate;
mod job;
mod limits;
mod lookups;
mod networks;
mod notices;
mod pins;
mod processes;
mod reload;
mod run;
mod traffic;

pub use attach::{Target, attach};
pub use control::{Answer, Ask, Client};
pub use run::{Options, Outcome, Prepared, ensure_not_fenced};
