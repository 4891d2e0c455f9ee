//! Limits how many rows a receipt may have, and shares them between commands.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use fence_core::receipt::CommandLine;

/// A command with fewer rows than this may draw on the reserve.
const FEW_ROWS: usize = 10;

/// A remaining allowance of rows, and of bytes for their events.
pub(super) struct Quota {
    rows: usize,
    bytes: usize,
}

impl Quota {
    pub const fn new(rows: usize, mebibytes: usize) -> Self {
        let bytes = mebibytes << 20;
        Self { rows, bytes }
    }

    pub fn has_space(&self) -> bool {
        self.rows > 0 && self.bytes > 0
    }

    pub fn spend(&mut self, rows: usize, bytes: usize) {
        self.rows = self.rows.saturating_sub(rows);
        self.bytes = self.bytes.saturating_sub(bytes);
    }
}

/// Shares out denial rows so that a flood does not hide other denials: quiet denials have their own
/// quota, and a reserve is kept for commands that have few rows.
pub(super) struct DenialBudget {
    common: Quota,
    reserve: Quota,
    quiet: Quota,
    rows_by_command: HashMap<CommandLine, usize>,
}

impl DenialBudget {
    pub fn new() -> Self {
        Self {
            common: Quota::new(5000, 5),
            reserve: Quota::new(500, 1),
            quiet: Quota::new(500, 1),
            rows_by_command: HashMap::new(),
        }
    }

    pub fn is_full(&self) -> bool {
        !self.common.has_space()
    }

    /// The quota that a new row counts against, if any has space. The caller must call `spend`.
    pub fn admit(&mut self, command: &CommandLine, quiet: bool) -> Option<&mut Quota> {
        if quiet {
            return self.quiet.has_space().then_some(&mut self.quiet);
        }
        let rows = self.rows_by_command.get(command).copied().unwrap_or(0);
        let quota = if self.common.has_space() {
            &mut self.common
        } else if rows < FEW_ROWS && self.reserve.has_space() {
            &mut self.reserve
        } else {
            return None;
        };
        self.rows_by_command.insert(command.clone(), rows + 1);
        Some(quota)
    }
}

/// How often the oldest rows may make way for new ones. Each new row is a line in the events file,
/// so without a limit a flood could fill the disk.
pub(super) struct SummaryBudget {
    /// When the budget will be whole again.
    whole_at: Instant,
}

impl SummaryBudget {
    const BURST: u32 = 64;
    const INTERVAL: Duration = Duration::from_secs(3600);

    pub fn new(now: Instant) -> Self {
        Self { whole_at: now }
    }

    pub fn spend(&mut self, now: Instant) -> bool {
        let after = self.whole_at.max(now) + Self::INTERVAL;
        let is_allowed = after <= now + Self::INTERVAL * Self::BURST;
        if is_allowed {
            self.whole_at = after;
        }
        is_allowed
    }
}
