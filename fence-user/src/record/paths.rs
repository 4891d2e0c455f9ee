//! Turns refused writes and sockets into events, as [`super::aggregate`] does for denials.

use std::collections::{BTreeMap, HashMap};

use fence_core::receipt::{Body, RefusedPath};

use super::budget::Quota;
use super::journal::Journal;
use crate::os::clock;

/// Every process that uses the C library tries nscd's socket, and must not fill the list with it.
const MAX_ROWS_PER_PATH: usize = 8;

pub(super) struct PathRows {
    quota: Quota,
    rows_by_path: HashMap<String, usize>,
    /// Repeats not yet written, by receipt row.
    repeats: BTreeMap<usize, RefusedPath>,
}

impl PathRows {
    pub fn new() -> Self {
        Self {
            quota: Quota::new(1000, 1),
            rows_by_path: HashMap::new(),
            repeats: BTreeMap::new(),
        }
    }

    /// Returns false if the receipt has no room for it.
    pub fn add(&mut self, refused: RefusedPath, journal: &mut Journal) -> bool {
        if let Some(row) = journal.fold().path_row(&refused.key()) {
            let repeats = self.repeats.entry(row);
            let repeats = repeats.or_insert_with(|| RefusedPath {
                count: 0,
                ..refused.clone()
            });
            repeats.count += refused.count;
            repeats.needs_directory |= refused.needs_directory;
            return true;
        }
        let rows = self.rows_by_path.get(&refused.path).copied().unwrap_or(0);
        if !self.quota.has_space() || rows == MAX_ROWS_PER_PATH {
            return false;
        }
        self.rows_by_path.insert(refused.path.clone(), rows + 1);
        let bytes = journal.write(clock::now(), Body::RefusedPath(refused));
        self.quota.spend(1, bytes);
        true
    }

    pub fn is_pending(&self) -> bool {
        !self.repeats.is_empty()
    }

    /// Writes the repeats, and returns their size in bytes.
    pub fn drain(&mut self, journal: &mut Journal) -> usize {
        let repeats = std::mem::take(&mut self.repeats).into_values();
        (repeats.map(|row| journal.write(clock::now(), Body::RefusedPath(row)))).sum()
    }
}
