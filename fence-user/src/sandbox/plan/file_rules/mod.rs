//! The policy's file mode and rules. [`grants`] finds the paths that they open, and [`rules`] asks
//! for the mounts.

mod grants;
mod rules;

pub use grants::Grants;
pub use rules::{FileRules, OtherPaths};
