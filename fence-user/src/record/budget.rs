//! Limits how many rows a receipt may have, and shares them between commands.

use std::collections::HashMap;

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
