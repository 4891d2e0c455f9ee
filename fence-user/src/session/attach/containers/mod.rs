//! What `fence attach` does for the containers that it covers.

mod directory;
mod engines;
mod inspection;
mod lookups;
mod namespaces;

pub use directory::Directory;
pub use engines::has_engine;
pub use namespaces::follow;
