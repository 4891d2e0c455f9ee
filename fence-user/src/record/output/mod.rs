//! The files that a run's record is written to.

mod after_the_end;
mod events_files;
mod journal;
mod journal_entry;
mod named;
mod outputs;
mod receipt_file;
mod stored;

pub use after_the_end::append_detached;
pub(super) use events_files::{EventsFiles, Rotation};
pub use outputs::{OutputOptions, Outputs};
pub(super) use receipt_file::ReceiptFile;
