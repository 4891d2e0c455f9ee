//! The types that cross the kernel boundary, and the pure logic that runs on both sides of it.
//!
//! Every shared struct derives [`bytemuck::Pod`], which refuses padding at compile time, so the
//! kernel programs and the supervisor agree on each byte.

#![cfg_attr(not(test), no_std)]

pub mod address;
pub mod coverage;
pub mod engines;
pub mod event;
pub mod first_bytes;
pub mod lists;
pub mod mark;
pub mod settings;
pub mod socket;
pub mod table;
pub mod verdict;
