//! The supervisor's request to the log opener, a child that keeps root to open files for it.

use serde::{Deserialize, Serialize};

use crate::channel::{Fd, Sender};
use crate::outcome::Outcome;

/// Each `index` is a place among the paths that the opener was started with.
#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Open a file for appending, and create it if it is missing.
    Open {
        index: usize,
        answer: Sender<Outcome<Fd>>,
    },
    /// Give a file new contents, in one step.
    Replace {
        index: usize,
        contents: String,
        answer: Sender<Outcome>,
    },
}
