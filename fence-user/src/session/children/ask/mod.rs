//! `--ask`: the command that decides on unlisted names, and the questions put to it.

mod command;
mod questions;
mod runner;

pub use command::AskCommand;
pub use questions::{Questions, rule_for};
pub use runner::{Answer, Question, Runner};
