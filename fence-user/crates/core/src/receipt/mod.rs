//! The record of a run: its events, the receipt built from them, and advice on its denials.

mod advice;
mod command;
mod event;
mod fold;
mod history;
mod json;
pub mod limits;
mod mask;
mod missing_rule;
mod model;
mod origin;
mod parse;
mod paths;
mod reader;
mod replay;
mod runs;
#[cfg(test)]
mod schema;
mod suggest;
mod time;
mod types;
mod verdicts;

pub use command::{Actor, CommandLine, ExecId};
pub use event::{Body, Event, Started, Unrecorded};
pub use fold::{DenialKey, Fold, MAX_ENTRIES, add};
pub use history::{Comparison, Destination, History, RunCounts, Usage};
pub use json::{to_json, to_json_line};
pub use limits::{Limit, LimitId};
pub use model::{
    Allowed, Command, Credentials, Denial, EndedProcess, Grant, GrantedBy, Lookup, Platform, Push,
    Receipt, VERSION,
};
pub use origin::Origin;
pub use parse::WHAT_A_RECORD_IS;
pub use paths::{PathKey, PathKind, RefusedPath, Restriction};
pub use reader::{Found, Purpose, Reader};
pub use runs::{Latest, Runs, parse};
pub use suggest::{Suggester, Suggestion};
pub use time::Time;
pub use types::{Attempt, Dns, Endpoint, Exit, Kind, Mode};
