//! The record of a run: its events, the receipt built from them, and what can be learnt from it.
//!
//! | Part | Files |
//! |---|---|
//! | The stored types | `model`, `event`, `denial`, `paths`, `held`, `limits`, `command`, `origin` |
//! | From a live run to events | `write`, within the `caps`; `mask` hides credentials in commands |
//! | From events to a receipt | `builder` |
//! | From files to receipts | `read` |
//! | From receipts to rules and sums | `advice`, `suggest`, `history` |

mod activity;
mod advice;
mod audited_lookups;
mod builder;
pub mod caps;
mod command;
mod denial;
mod event;
mod finished;
mod held;
mod history;
mod json;
pub mod limits;
mod mask;
mod missing_rule;
mod model;
mod paths;
mod read;
#[cfg(test)]
mod schema;
mod store;
mod suggest;
mod time;
mod types;
mod verdicts;
mod write;

pub use crate::origin::Origin;
pub use audited_lookups::AuditedLookups;
pub use command::{Actor, CommandLine, ExecId};
pub use denial::{Attempt, Denial, DeniedAttempt, Kind};
pub use event::{Body, Event, Started, Unrecorded};
pub use finished::Finished;
pub use held::{ChangeKind, HeldChange, Waiting};
pub use history::{
    Comparison, Destination, History, NotableRun, Outcome, RunCounts, Sighting, Sightings, Usage,
};
pub use json::{to_json, to_json_line};
pub use limits::{Limit, LimitClass, LimitId};
pub use model::{
    Allowed, Command, Credentials, Detached, Grant, GrantedBy, Platform, PullRequest, Push,
    Receipt, Requester, Unconfirmed, VERSION,
};
pub use paths::{PathKind, RefusedPath, Restriction};
pub use read::{Found, Latest, MAX_EVENT_BYTES, ReadFor, Reader, Runs, WHAT_A_RECORD_IS, parse};
pub use store::{RunFile, runs_directory};
pub use suggest::{Suggester, Suggestion};
pub use time::Time;
pub use types::{Dns, Endpoint, Exit, Mode};
pub use write::{DenialRow, EventSink, Ledger, SummaryQuota, Traffic};
