//! Processes that the supervisor forks before it gives up uid 0, to act for it as the run's user.

pub mod ask;
pub mod file_reader;
