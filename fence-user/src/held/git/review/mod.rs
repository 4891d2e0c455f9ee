//! Shows the job's commits, and brings them into the user's repositories. `fence diff` and `fence apply`
//! run this, as the user.
//!
//! git never runs in the copy. It runs in two repositories that fence makes, which have no hook and
//! none of anyone's settings, and in the user's own with its hooks off.
//!
//! ```text
//! the copy ─ links ─▶ raw ─ hashed and checked ─▶ clean ─▶ the user's repository
//! ```
//!
//! All that is shown or decided is read from `clean`.

mod apply;
mod backup;
mod branch;
mod commands;
mod history;
mod large_files;
mod moves;
mod new_repository;
mod new_worktree;
mod outcome;
mod program;
mod shadow;
mod snapshot;
mod staged;
mod to_branch;
mod users;
mod work;

pub use commands::Review;
pub use history::Detail;
pub use outcome::Outcome;
