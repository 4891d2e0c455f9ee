//! The record of a run.
//!
//! The [`Recorder`] turns what the supervisor sees into events, and the [`Receipt`] is their fold.
//! The same fold runs in [`read`], so an events file always gives the receipt that its run had.

mod advice;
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
mod tally;
#[cfg(test)]
mod tests;
mod time;
mod vocabulary;

pub use crate::printable::{printable, shorten};
pub use command::{Actor, CommandLine};
pub use id::RunId;
pub use json::to_json;
pub use live::denial_line;
pub use model::{Allowed, Denial, Receipt};
pub use outputs::{Destinations, Outputs};
pub use read::{Runs, read};
pub use recorder::{Finished, Recorder, Start};
pub use sink::Sink;
pub use time::Time;
pub use vocabulary::{
    Attempt, Dns, Endpoint, Exit, Kind, Limit, Mode, PolicySource, PolicySummary, Reason,
};

/// Where a job finds the events of its own run, read-only.
pub const JAIL_EVENTS: &str = "/run/fence/events.jsonl";
