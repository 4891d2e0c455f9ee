//! Every cap on the record of a run, so that no job can fill the disk or the terminal through it.
//!
//! What a cap leaves out of a receipt is counted or marked there. docs/receipts.md lists these for
//! users, under "Caps".

use std::time::Duration;

use crate::printable::Length;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// Room for rows of a receipt, and for the bytes of the events that add them.
#[derive(Clone, Copy)]
pub struct Room {
    pub rows: usize,
    pub bytes: usize,
}

// The receipt's lists.

/// For denials that are not quiet.
pub const DENIALS: Room = Room {
    rows: 5000,
    bytes: 5 * MIB,
};
/// Used once [`DENIALS`] is spent, so that one command's flood hides no other command.
pub const RESERVED_DENIALS: Room = Room {
    rows: 500,
    bytes: MIB,
};
/// Only a command with fewer denial rows than this may use [`RESERVED_DENIALS`].
pub const FEW_DENIAL_ROWS: usize = 10;
pub const QUIET_DENIALS: Room = Room {
    rows: 500,
    bytes: MIB,
};

pub const ALLOWED: Room = Room {
    rows: 5000,
    bytes: 3 * MIB,
};
pub const COMMANDS_PER_ALLOWED_ROW: usize = 8;
pub const ORIGINS_PER_ALLOWED_ROW: usize = 32;

pub const REFUSED_PATHS: Room = Room {
    rows: 1000,
    bytes: MIB,
};
/// Every process that uses the C library tries nscd's socket, and must not fill the list with it.
pub const ROWS_PER_REFUSED_PATH: usize = 8;

pub const LOOKUPS: usize = 1000;
/// For each of `commands`, `pushes`, `grants`, `reloads`, `ended_processes`,
/// `protected_paths_changed` and `held`.
pub const ENTRIES: usize = 200;

/// Under `attach --host`, a full receipt summarises its oldest rows to make room. It may do so this
/// many times in a row, and then once in each [`SUMMARY_INTERVAL`], since each new row is also a
/// line in the events file.
pub const SUMMARY_BURST: u32 = 64;
pub const SUMMARY_INTERVAL: Duration = Duration::from_secs(3600);

// Text from the job.

/// For a host, a detail or a path. A DNS name with every byte escaped fits.
pub const NAME: Length = Length::Bytes(KIB);
/// For the id of a CI job's step.
pub const STEP_ID: Length = Length::Chars(100);
/// For the run's command and a denial's, separators included.
pub const COMMAND_BYTES: usize = 8 * KIB;
/// For the command of a `fence exec`.
pub const EXEC_COMMAND_BYTES: usize = 2 * KIB;
/// For any other command, such as a parent process.
pub const OTHER_COMMAND_BYTES: usize = 512;
pub const PARENTS: usize = 16;

// What is held or printed while the job runs.

/// How many attempts may wait for a container's name. Later ones are recorded under its id.
pub const WAITING_FOR_ORIGIN: usize = 4096;
pub const PRINTED_DENIALS: usize = 50;
pub const PRINTED_NOTICES: usize = 100;
/// Under `fence attach`, those two caps are for each such interval.
pub const PRINTING_INTERVAL: Duration = Duration::from_secs(60);
pub const PRINTED_NOTICE: Length = Length::Chars(1000);
/// This many messages fit in the socket of a `fence exec`, even while that process is stopped.
pub const MESSAGES_PER_EXEC: usize = 52;
/// For the command in each of those messages. A denial's line shows less than this.
pub const MESSAGE_COMMAND_BYTES: usize = 128;
