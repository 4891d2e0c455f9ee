//! Processes that the supervisor forks before it gives up uid 0, to act for it as the run's user.
//!
//! They have no capability, except that the file reader of `fence attach` is uid 65520 and may read any file.

pub mod ask;
pub mod file_reader;
