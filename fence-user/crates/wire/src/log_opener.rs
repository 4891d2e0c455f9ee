//! The supervisor's request to the log opener, a child that keeps root to open files for it.

use serde::{Deserialize, Serialize};

use crate::channel::{Fd, Sender};
use crate::outcome::Outcome;

/// Open a file for appending, and create it if it is missing.
#[derive(Serialize, Deserialize)]
pub struct Open {
    /// Its place among the paths that the opener was started with.
    pub index: usize,
    pub answer: Sender<Outcome<Fd>>,
}
