//! The job's files and processes.

pub mod codex;
pub mod git_check;
pub mod jail;
pub mod workspace;
