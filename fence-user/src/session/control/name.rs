//! The `--name` of a run.

use std::fmt;
use std::str::FromStr;

const MAX_LENGTH: usize = 64;

/// It is part of a socket's name, and is typed as an argument.
#[derive(Clone)]
pub struct RunName(String);

impl FromStr for RunName {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let is_legal = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
        anyhow::ensure!(
            text.len() <= MAX_LENGTH
                && text.starts_with(|c: char| c.is_ascii_alphanumeric())
                && text.chars().all(is_legal),
            "a name is up to {MAX_LENGTH} ASCII letters, digits, dots, hyphens and underscores, and starts with a letter or digit"
        );
        Ok(Self(text.into()))
    }
}

impl fmt::Display for RunName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}
