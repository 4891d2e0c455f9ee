//! What `fence attach` does for the containers that it covers.
//!
//! The supervisor runs this, with no privilege. What needs root, it asks of the inspector.

mod directory;
mod engines;
mod inspection;
mod lookups;
mod namespaces;

pub use directory::Directory;
pub use engines::has_engine;
pub use namespaces::follow;
