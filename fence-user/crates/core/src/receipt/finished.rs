//! What a run hands to the closing summary.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::held::Waiting;
use super::model::Receipt;

/// A run's closed record.
#[derive(Clone, Serialize, Deserialize)]
pub struct Finished {
    pub receipt: Receipt,
    /// Whether `--fail-on-deny` applies.
    pub has_loud_denial: bool,
    /// Where the receipt is kept.
    pub path: Option<PathBuf>,
    /// What the job left for review.
    pub waiting: Waiting,
    /// What went wrong, such as an output that could not be written.
    pub problems: Vec<String>,
    /// The rows of `receipt.denials` that were printed on standard error.
    pub announced: Vec<usize>,
}
