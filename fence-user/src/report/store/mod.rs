//! Finds and reads records: the store of past runs, and the files that a user names.

mod records;
mod retention;
mod runs;

pub use records::{Record, current_run, merge, read_all, read_receipt};
pub use retention::{Retention, Setting, prune_runs};
pub use runs::StoredRuns;
