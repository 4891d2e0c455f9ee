//! Remembers what the job does to files that have just been made from outside.
//!
//! A save by rename starts with a temporary file that no mount covers. If the job reads or writes that, it
//! has read or written the file that it becomes.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use fence_sys::fanotify::FileId;

/// A file that is renamed later than this was no temporary one. The user has chosen it, with whatever the
/// job wrote to it.
const LIFETIME: Duration = Duration::from_secs(2);
/// Up to twice as many are remembered.
const GENERATION: usize = 8192;

#[derive(Default)]
pub struct Temporaries {
    newer: HashMap<FileId, Temporary>,
    older: HashMap<FileId, Temporary>,
}

struct Temporary {
    made: Instant,
    /// The `FAN_` bits of the job's events.
    touches: u64,
}

impl Temporaries {
    pub fn add(&mut self, id: &FileId, now: Instant) {
        if self.newer.len() == GENERATION {
            self.older = std::mem::take(&mut self.newer);
        }
        let temporary = Temporary {
            made: now,
            touches: 0,
        };
        self.newer.entry(id.clone()).or_insert(temporary);
    }

    pub fn touch(&mut self, id: &FileId, mask: u64) {
        if let Some(temporary) = self.newer.get_mut(id).or(self.older.get_mut(id)) {
            temporary.touches |= mask;
        }
    }

    /// What the job has done to the file, if that is a temporary one.
    pub fn touches(&self, id: &FileId, now: Instant) -> u64 {
        let found = self.newer.get(id).or(self.older.get(id));
        found
            .filter(|temporary| now - temporary.made < LIFETIME)
            .map_or(0, |temporary| temporary.touches)
    }
}

#[cfg(test)]
mod tests {
    use fence_sys::file_handle::FileHandle;

    use super::*;

    #[test]
    fn only_a_file_that_was_just_made_from_outside_is_temporary() {
        let id = |number| FileId {
            filesystem: 1,
            handle: FileHandle::new(1, vec![number]),
        };
        let start = Instant::now();
        let mut temporaries = Temporaries::default();
        temporaries.add(&id(1), start);
        temporaries.touch(&id(1), libc::FAN_OPEN);
        temporaries.touch(&id(2), libc::FAN_OPEN);
        assert_eq!(temporaries.touches(&id(1), start), libc::FAN_OPEN);
        assert_eq!(temporaries.touches(&id(1), start + LIFETIME), 0);
        assert_eq!(temporaries.touches(&id(2), start), 0);
    }
}
