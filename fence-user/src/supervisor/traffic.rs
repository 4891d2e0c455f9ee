//! The destinations that the job has used, and how many of their bytes are on record.

use std::collections::HashMap;

use fence_common::table::{Grant, GrantKey, MAX_GRANTS};

use crate::kernel::Tables;
use crate::receipt::{Endpoint, Recorder};

type Bytes = [u8; size_of::<GrantKey>()];

#[derive(Default)]
pub struct Traffic {
    known: HashMap<Bytes, (Endpoint, Grant)>,
}

impl Traffic {
    pub fn endpoint(&self, key: &GrantKey) -> Option<&Endpoint> {
        self.known
            .get(&bytemuck::cast::<_, Bytes>(*key))
            .map(|known| &known.0)
    }

    /// Starts to follow the bytes of `key`, and says whether there was room.
    pub fn follow(&mut self, key: GrantKey, endpoint: Endpoint) -> bool {
        let room = self.known.len() < MAX_GRANTS as usize;
        if room {
            self.known
                .insert(bytemuck::cast(key), (endpoint, Grant::default()));
        }
        room
    }

    /// Records the bytes that the kernel has counted since the last time.
    pub fn harvest(&mut self, tables: &Tables, recorder: &mut Recorder) {
        for (key, (endpoint, before)) in &mut self.known {
            let Some(now) = tables.grant(&bytemuck::cast(*key)) else {
                continue;
            };
            let (sent, received) = (
                now.sent.saturating_sub(before.sent),
                now.received.saturating_sub(before.received),
            );
            if sent > 0 || received > 0 {
                recorder.transferred(endpoint.clone(), sent, received);
                *before = now;
            }
        }
    }
}
