//! What happened in a run that a reader must not miss, and when the run did anything.

use std::path::Path;

use super::limits::{Limit, LimitClass};
use super::model::Receipt;
use super::time::Time;

impl Receipt {
    /// The limits that say what happened in this run, and not what any such run leaves open.
    pub fn incidents(&self) -> impl Iterator<Item = &Limit> {
        let is_incident = |limit: &&Limit| limit.class == Some(LimitClass::Incident);
        self.limits.iter().filter(is_incident)
    }

    /// The protected paths that changed in the user's own files.
    pub fn changed_and_not_held(&self) -> Vec<&String> {
        let is_held = |path: &&String| {
            let mut held = self.held.iter();
            held.any(|it| Path::new(&it.path).starts_with(path))
        };
        self.protected_paths_changed
            .iter()
            .filter(|path| !is_held(path))
            .collect()
    }

    /// Its end or, if it has none, the last thing on record.
    pub fn last_activity(&self) -> Time {
        let denied = self.denials.iter().map(|row| row.last_seen);
        let allowed = self.allowed.iter().filter_map(|row| row.last_seen);
        denied
            .chain(allowed)
            .chain(self.run.ended)
            .fold(self.run.started, Time::max)
    }

    /// Without the rows that were last seen before `since`. `None` if the whole run was before it.
    pub fn since(mut self, since: Time) -> Option<Self> {
        let last = self.last_activity();
        self.denials.retain(|row| row.last_seen >= since);
        self.allowed
            .retain(|row| row.last_seen.unwrap_or(last) >= since);
        (last >= since).then_some(self)
    }
}
