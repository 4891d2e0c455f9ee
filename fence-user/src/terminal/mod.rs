//! The caller's terminal, and the job's.

mod controlling;
mod modes;
mod output;
mod pty;

pub use controlling::{is_in_foreground, open};
pub use modes::SavedModes;
pub use pty::{Pty, PtyRelay};
