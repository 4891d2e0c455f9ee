//! The four causes of a limit.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Why the run has the limit.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum LimitClass {
    /// It happened in this run.
    Incident,
    /// The policy or the command line opened it.
    Choice,
    /// This kernel, or the way that this host is set up, leaves it open.
    Host,
    /// Every run of this kind has it.
    Inherent,
    /// A value from a later release.
    #[serde(untagged)]
    Other(String),
}
