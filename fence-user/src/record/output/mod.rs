//! The files that a run's record is written to.

mod events_files;
mod named;
mod outputs;
mod receipt_file;
mod stored;

pub(super) use events_files::{EventsFiles, Rotation};
pub use outputs::{OutputOptions, Outputs};
pub(super) use receipt_file::ReceiptFile;
