//! How many rows a receipt may have, and who gets them.

use std::collections::HashMap;

use fence_core::receipt::CommandLine;

/// A command with fewer rows than this may draw on the reserve.
const FEW_ROWS: usize = 10;

/// Room for rows, by number and by the size of their events.
pub(super) struct Room {
    rows: usize,
    bytes: usize,
}

impl Room {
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

/// Shares out denial rows so that noise does not hide news: quiet denials have their own room, and
/// one command's flood leaves a reserve for the others.
pub(super) struct DenialBudget {
    common: Room,
    reserve: Room,
    quiet: Room,
    rows_by_command: HashMap<CommandLine, usize>,
}

impl DenialBudget {
    pub fn new() -> Self {
        Self {
            common: Room::new(5000, 5),
            reserve: Room::new(500, 1),
            quiet: Room::new(500, 1),
            rows_by_command: HashMap::new(),
        }
    }

    /// The room in which a new row goes, if any has space. The caller spends from it.
    pub fn admit(&mut self, command: &CommandLine, quiet: bool) -> Option<&mut Room> {
        if quiet {
            return self.quiet.has_space().then_some(&mut self.quiet);
        }
        let rows = self.rows_by_command.get(command).copied().unwrap_or(0);
        let room = if self.common.has_space() {
            &mut self.common
        } else if rows < FEW_ROWS && self.reserve.has_space() {
            &mut self.reserve
        } else {
            return None;
        };
        self.rows_by_command.insert(command.clone(), rows + 1);
        Some(room)
    }
}
