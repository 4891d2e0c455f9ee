//! The record of a run.
//!
//! The [`Recorder`] turns what the supervisor sees into events, and the [`Receipt`] is their fold.
//! The same fold runs in [`read`], so an events file always gives the receipt that its run had.

mod advice;
mod aggregate;
mod budget;
mod command;
mod event;
mod fold;
mod id;
mod journal;
mod json;
mod live;
mod mask;
mod model;
mod named;
mod outputs;
mod read;
mod recorder;
mod replay;
#[cfg(test)]
mod schema;
mod sink;
mod snapshot;
mod store;
#[cfg(test)]
mod tests;
mod time;
mod types;

pub use crate::printable::{printable, shorten};
pub use command::{Actor, CommandLine};
use fence_helper::jail::JAIL_EVENTS;
pub use fence_helper::protocol::RunId;
pub use id::new_run_id;
pub use json::to_json;
pub use live::denial_line;
pub use model::{Allowed, Denial, Receipt};
pub use outputs::{Destinations, Outputs};
pub use read::{Runs, read};
pub use recorder::{Finished, Recorder, Start};
pub use sink::Sink;
pub use time::Time;
pub use types::{
    Attempt, Dns, Endpoint, Exit, Kind, Limit, Mode, PolicySource, PolicySummary, Reason,
};
