//! Reads receipts and events files back into receipts, from bytes that the caller supplies.

mod parse;
mod reader;
mod replay;
mod runs;
mod substance;

pub use parse::{MAX_EVENT_BYTES, WHAT_A_RECORD_IS};
pub use reader::{Found, ReadFor, Reader};
pub use runs::{Latest, Runs, parse};
