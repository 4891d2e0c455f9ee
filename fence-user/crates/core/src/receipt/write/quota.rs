//! Keeps count of the room that is left under the caps.

use std::collections::HashMap;
use std::time::Instant;

use crate::receipt::caps::{self, Room};
use crate::receipt::command::CommandLine;

/// What is left of a [`Room`].
pub(super) struct Quota(Room);

impl Quota {
    pub fn new(room: Room) -> Self {
        Self(room)
    }

    pub fn has_space(&self) -> bool {
        self.0.rows > 0 && self.0.bytes > 0
    }

    /// Counts a new row, whose event has this size.
    pub fn spend_row(&mut self, bytes: usize) {
        self.0.rows = self.0.rows.saturating_sub(1);
        self.spend_bytes(bytes);
    }

    pub fn spend_bytes(&mut self, bytes: usize) {
        self.0.bytes = self.0.bytes.saturating_sub(bytes);
    }
}

/// Shares out denial rows so that a flood does not hide other denials: quiet denials have their own
/// quota, and a reserve is kept for commands that have few rows.
pub(super) struct DenialQuotas {
    common: Quota,
    reserve: Quota,
    quiet: Quota,
    rows_by_command: HashMap<CommandLine, usize>,
}

impl DenialQuotas {
    pub fn new() -> Self {
        Self {
            common: Quota::new(caps::DENIALS),
            reserve: Quota::new(caps::RESERVED_DENIALS),
            quiet: Quota::new(caps::QUIET_DENIALS),
            rows_by_command: HashMap::new(),
        }
    }

    pub fn is_full(&self) -> bool {
        !self.common.has_space()
    }

    /// The quota that a new row counts against, if any has space. The caller spends from it.
    pub fn admit(&mut self, command: &CommandLine, quiet: bool) -> Option<&mut Quota> {
        if quiet {
            return self.quiet.has_space().then_some(&mut self.quiet);
        }
        let rows = self.rows_by_command.get(command).copied().unwrap_or(0);
        let quota = if self.common.has_space() {
            &mut self.common
        } else if rows < caps::FEW_DENIAL_ROWS && self.reserve.has_space() {
            &mut self.reserve
        } else {
            return None;
        };
        self.rows_by_command.insert(command.clone(), rows + 1);
        Some(quota)
    }
}

/// A token bucket for how often a full receipt may summarise its oldest rows.
pub struct SummaryQuota {
    /// When the bucket will be full again.
    full_at: Instant,
}

impl SummaryQuota {
    pub fn new(now: Instant) -> Self {
        Self { full_at: now }
    }

    /// Takes a token. Returns false if there is none.
    pub fn spend(&mut self, now: Instant) -> bool {
        let full_at = self.full_at.max(now) + caps::SUMMARY_INTERVAL;
        if full_at > now + caps::SUMMARY_INTERVAL * caps::SUMMARY_BURST {
            return false;
        }
        self.full_at = full_at;
        true
    }
}
