//! What fence tells the user about a run, other than its denials.
//!
//! The code that finds something makes a [`Warning`], and so chooses when it is shown. Nothing on the
//! way to the user reads its text. In `fence`, every warning of a run ends at `Recorder::warn`, or
//! before the record has begun at `Session::warn`. Only a keeper whose supervisor has gone prints its own.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::receipt::Limit;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Warning {
    /// The policy or the command line may not do what the user meant. It is printed at once, even
    /// under `--quiet`, so that it is seen if the set-up then fails.
    SetUp(String),
    /// Printed from the start of the run on, and by each running `fence exec`. `--quiet` drops it,
    /// and it waits while a full-screen program has the terminal.
    Notice(String),
    /// Added to the receipt and printed as a notice, unless the receipt has a limit with its id.
    Limit(Limit),
    /// Printed when the run ends, even under `--quiet`. GitHub Actions shows it as an error.
    Problem(String),
}

impl Warning {
    pub fn text(&self) -> &str {
        match self {
            Self::SetUp(text) | Self::Notice(text) | Self::Problem(text) => text,
            Self::Limit(limit) => &limit.text,
        }
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.text())
    }
}
