//! Counts the denials of each origin for the metrics. Unlike the receipt's rows, these counts only grow.

use std::collections::BTreeMap;

use fence_core::policy::Selector;
use fence_core::receipt::Origin;

/// Each is a time series for whoever collects the metrics. Later origins are counted together.
const MAX_ORIGINS: usize = 1000;

/// `None` stands for every origin that has no count of its own.
#[derive(Default)]
pub struct Tally(BTreeMap<Option<Selector>, u64>);

impl Tally {
    pub(super) fn add(&mut self, origin: Option<&Origin>) {
        let selector = origin.and_then(Selector::lasting);
        let has_room = self.0.len() < MAX_ORIGINS || self.0.contains_key(&selector);
        *self.0.entry(selector.filter(|_| has_room)).or_default() += 1;
    }

    pub fn counts(&self) -> impl Iterator<Item = (Option<&Selector>, u64)> {
        self.0
            .iter()
            .map(|(selector, count)| (selector.as_ref(), *count))
    }
}
