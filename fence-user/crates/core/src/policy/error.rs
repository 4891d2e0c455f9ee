//! Errors in a policy, and safe quoting of its text in messages.

use crate::printable::{Length, shorten};

/// The most of a value that a message repeats, in characters.
const MAX_QUOTE: usize = 120;

/// What is wrong and how to fix it. The reader of a file adds the file's name.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct PolicyError {
    pub(super) line: Option<usize>,
    pub(super) message: String,
}

/// Makes a [`PolicyError`] from a format string.
macro_rules! policy_error {
    ($($format:tt)*) => {
        $crate::policy::error::PolicyError { line: None, message: format!($($format)*) }
    };
}
pub(super) use policy_error;

impl PolicyError {
    /// Sets the error's line, unless it already has one.
    pub(super) fn at(mut self, line: usize) -> Self {
        self.line.get_or_insert(line);
        self
    }
}

/// `text`, safe to print.
pub(super) fn printable(text: &str) -> String {
    crate::printable::printable(text).into_owned()
}

/// A value from a policy, escaped, shortened and quoted for a message.
pub(super) fn quoted(text: &str) -> String {
    format!("`{}`", printable(&shorten(text, Length::Chars(MAX_QUOTE))))
}

/// The fix for a word that is none of `known`: the nearest one, or else all of them.
pub(super) fn choices(word: &str, known: &[&str]) -> String {
    let word: String = word.to_lowercase().chars().take(MAX_QUOTE).collect();
    let nearest = known
        .iter()
        .map(|name| {
            (
                strsim::damerau_levenshtein(&word, &name.to_lowercase()),
                name,
            )
        })
        .filter(|(distance, name)| *distance <= name.len().div_ceil(3))
        .min();
    match nearest {
        Some((_, name)) => format!("did you mean `{name}`?"),
        None => format!("use one of {}", known.join(", ")),
    }
}
