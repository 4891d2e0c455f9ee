//! What `fence attach` does for the containers that it covers.

mod directory;
mod inspection;
mod lookups;
mod namespaces;

pub use namespaces::follow;
