//! The caller's terminal, and the job's.

mod controlling;
mod output;
mod pty;

pub use controlling::{is_in_foreground, open};
pub use pty::{Pty, PtyRelay};
