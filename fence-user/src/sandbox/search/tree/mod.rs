//! An index of a tree's directories, so that a search lists only those that changed.
//!
//! Creating, removing or renaming an entry sets its directory's ctime, which no user can set back. A
//! directory with the same inode and ctime as when it was listed therefore has the same entries.

mod changed;
mod index;
mod listing;
mod marks;
mod refresh;
mod stamp;
mod store;
#[cfg(test)]
mod tests;

pub use index::{Identity, Links, Scan, joined};
pub use marks::Marks;
pub use store::IndexStore;
