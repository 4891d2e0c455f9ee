//! The edits to the user's repository that keep git working in the jail without damage.
//!
//! The supervisor makes them before the job starts, in `prepare`, and the keeper undoes them, in
//! `review`. Both have the job's user, and git itself is never run.

mod guard;
mod index;
mod lock;

pub use guard::Guard;
pub use index::mark_absent;
