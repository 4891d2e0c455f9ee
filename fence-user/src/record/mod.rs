//! Writes the record of a run, and finds it again.
//!
//! The [`Recorder`] turns what the supervisor sees into events, and builds the receipt by applying
//! them in order. [`read_all`] does the same, so an events file always reproduces its run's receipt.

mod aggregate;
mod attribution;
mod budget;
mod execs;
mod id;
mod journal;
mod live;
mod log;
mod named;
mod origins;
mod outputs;
mod paths;
mod processes;
mod read;
mod recorder;
mod retention;
mod sink;
mod snapshot;
mod steps;
mod store;
mod stored;
#[cfg(test)]
mod tests;
mod traffic;

pub use execs::Message;
pub use id::{by_prefix, new_run_id};
pub use live::{Live, denial_line};
pub use log::Log;
pub use origins::{Origins, is_container};
pub use outputs::{Destinations, Outputs};
pub use read::{Record, current_run, merge, read_all, read_receipt};
pub use recorder::{Finished, Recorder, Start};
pub use retention::{Retention, Setting};
pub use sink::Sink;
pub use steps::Steps;
pub use stored::StoredRuns;
