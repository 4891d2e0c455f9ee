//! Receipts rendered for people.

mod closing;
mod words;

pub use closing::conclude;
