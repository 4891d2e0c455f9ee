//! Renders what a run holds, for `fence diff` and `fence apply`.
//!
//! Every name and every line may come from the job. [`output`] escapes them for a terminal, and keeps
//! them as they are in a patch for `git apply`.

mod applied;
mod binary;
mod git;
mod names;
mod output;
mod pair;
mod patch;
mod sections;
mod stat;

pub use applied::{applied_lines, conflict_lines};
pub use names::Place;
pub use sections::{Detail, render};
