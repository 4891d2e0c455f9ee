//! Reads a call of GitHub's GraphQL API, allows it by a list, and writes the query that is sent on.

mod operation;
mod roots;
#[cfg(test)]
mod tests;
mod values;
mod views;

pub use operation::{OPENED, OWN_ALIAS, read};
