//! The record of a run: its events, the receipt built from them, and advice on its denials.

mod advice;
mod command;
mod event;
mod fold;
mod json;
pub mod limits;
mod mask;
mod missing_rule;
mod model;
mod origin;
mod parse;
mod paths;
mod replay;
#[cfg(test)]
mod schema;
mod suggest;
mod suggest_paths;
mod time;
mod types;

pub use command::{Actor, CommandLine, ExecId};
pub use event::{Body, Event, Started, Unrecorded};
pub use fold::{DenialKey, Fold, MAX_ENTRIES, add};
pub use json::{to_json, to_json_line};
pub use model::{
    Allowed, Command, Denial, EndedProcess, Grant, GrantedBy, Lookup, Platform, Push, Receipt,
    VERSION,
};
pub use origin::Origin;
pub use parse::{Runs, WHAT_A_RECORD_IS, parse};
pub use paths::{PathKey, PathKind, RefusedPath, Restriction};
pub use suggest::suggestion;
pub use suggest_paths::PathSuggestion;
pub use time::Time;
pub use types::{Attempt, Dns, Endpoint, Exit, Kind, Limit, Mode};
