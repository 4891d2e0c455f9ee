//! What a run did besides reaching hosts, for the merged report.

use schemars::JsonSchema;
use serde::Serialize;

use crate::receipt::limits::Limit;
use crate::receipt::model::{PullRequest, Push, Receipt};

/// A run that had an incident, did something at a forge, or changed a protected path.
#[derive(Serialize, JsonSchema)]
pub struct NotableRun {
    pub run_id: String,
    pub incidents: Vec<Limit>,
    /// Protected paths that changed in the user's own files.
    pub protected_paths_changed: Vec<String>,
    /// Changes to protected paths that were held when the run ended.
    pub protected_paths_held: Vec<String>,
    pub pull_requests: Vec<PullRequest>,
    pub pushes: Vec<Push>,
}

impl NotableRun {
    pub(super) fn of(receipt: &Receipt) -> Option<Self> {
        let held = receipt.held.iter().filter(|change| change.protected);
        let run = Self {
            run_id: receipt.run.id.clone(),
            incidents: receipt.incidents().cloned().collect(),
            protected_paths_changed: receipt
                .changed_and_not_held()
                .into_iter()
                .cloned()
                .collect(),
            protected_paths_held: held.map(|change| change.path.clone()).collect(),
            pull_requests: receipt.pull_requests.clone(),
            pushes: receipt.pushes.clone(),
        };
        let is_plain = run.incidents.is_empty()
            && run.protected_paths_changed.is_empty()
            && run.protected_paths_held.is_empty()
            && run.pull_requests.is_empty()
            && run.pushes.is_empty();
        (!is_plain).then_some(run)
    }
}
