//! Receipts rendered for people.
