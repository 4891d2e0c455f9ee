//! What a run may reach, and who said so.
//!
//! Every source, be it a flag, fence's own YAML or another tool's file, is read into
//! [`Statement`]s. [`load`] decides which of them each layer may make, and [`Policy`] is their fold.

mod advice;
mod context;
mod discover;
mod document;
mod draft;
mod error;
mod explain;
mod files;
mod import;
mod index;
mod layers;
mod merged;
mod name;
mod narrowing;
mod native;
mod ports;
pub mod presets;
mod project;
mod request;
mod rule;
#[cfg(test)]
mod schema;
mod secret;
mod source;
mod statement;
mod table;
#[cfg(test)]
mod tests;
mod text;
pub mod trust;
mod verdict;

pub use advice::warning;
pub use context::Context;
pub use discover::discover;
pub use draft::{Draft, comment};
pub use files::{FileMode, Files, SocketRule};
pub use index::{Cause, NameAccess, Refusal};
pub use layers::{Loaded, Source, load};
pub use merged::Policy;
pub use name::HostName;
pub use native::parse_rule;
pub use ports::Ports;
pub use project::{PROJECT_FILE, Project};
pub use request::{Format, Request};
pub use rule::{Rule, Target};
pub use secret::Secret;
pub use source::PolicyText;
pub use statement::{Layer, Statement, Term, shown};
pub use verdict::{Question, Verdict};
