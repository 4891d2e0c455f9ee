//! The unprivileged process that holds a run together: it fills the kernel's tables, answers the
//! job's lookups and records what happens.

mod attach;
mod common;
mod control;
mod fence;
mod gate;
mod job;
mod limits;
mod lookups;
mod networks;
mod notices;
mod pins;
mod prepare;
mod processes;
mod reach;
mod reload;
mod run;
mod standing;
mod traffic;

pub use attach::{Target, attach};
pub use common::{Options, Outcome, ensure_not_fenced};
pub use control::{Answer, Ask, Client};
pub use prepare::Prepared;
