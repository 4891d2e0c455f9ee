//! Path patterns, in the syntax of `.gitignore`. The caller searches the disk for their matches.

use std::path::PathBuf;

use globset::{Glob, GlobBuilder};

use super::error::{PolicyError, policy_error, printable};

const WILDCARDS: [char; 4] = ['*', '?', '[', '{'];

/// The paths below a directory that match a glob.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PathPattern {
    /// Absolute, and with no wildcards.
    pub base: PathBuf,
    /// Matches a path relative to `base`.
    pub glob: Glob,
    /// Whether it was written with a final `/`.
    pub only_directories: bool,
}

impl PathPattern {
    /// Brackets and braces that spell no set, as in `[user-id]`, are taken as plain text.
    pub(super) fn new(base: PathBuf, glob: &str) -> Result<Self, PolicyError> {
        let mut parts = Vec::from_iter(glob.split('/').filter(|part| !["", "."].contains(part)));
        if parts.contains(&"..") {
            return Err(policy_error!(
                "a pattern cannot have `..` after a wildcard; write the path without it"
            ));
        }
        parts.dedup_by(|a, b| *a == "**" && *b == "**");
        let as_text = |part: &&str| match compile(part) {
            Ok(_) => part.to_string(),
            Err(_) => escape_brackets(part),
        };
        let compiled = compile(&parts.join("/"))
            .or_else(|_| compile(&Vec::from_iter(parts.iter().map(as_text)).join("/")))
            .map_err(|error| {
                policy_error!(
                    "the pattern is malformed: {}; write it as in .gitignore",
                    printable(&error.kind().to_string())
                )
            })?;
        Ok(Self {
            base,
            glob: compiled,
            only_directories: glob.ends_with('/'),
        })
    }

    /// Globs for the directories below `base` that can hold a match, or lead to one that can.
    pub fn directories(&self) -> Vec<Glob> {
        let text = self.glob.glob();
        let above = text.match_indices('/').map(|(end, _)| &text[..end]);
        let unbounded = text.ends_with("**").then_some(text);
        // A cut inside braces does not compile. Any directory may then hold a match.
        above
            .chain(unbounded)
            .flat_map(|prefix| compile(prefix).or_else(|_| compile("**")))
            .collect()
    }

    /// The same pattern with its first component taken as a plain name, if more follow. This is how
    /// `app/[id]/*.env` reaches into a directory that is really called `[id]`.
    pub fn below_literal_name(&self) -> Option<Self> {
        let (name, rest) = self.glob.glob().split_once('/')?;
        Some(Self {
            base: self.base.join(name),
            glob: compile(rest).ok()?,
            only_directories: self.only_directories,
        })
    }
}

/// Splits a path before its first component that has a wildcard. `${NAME}` is not one.
pub(super) fn split_at_wildcard(written: &str) -> Option<(&str, &str)> {
    let (first, _) = written
        .match_indices(WILDCARDS)
        .find(|&(at, found)| found != "{" || !written[..at].ends_with('$'))?;
    Some(written.split_at(written[..first].rfind('/').map_or(0, |slash| slash + 1)))
}

fn escape_brackets(part: &str) -> String {
    let mut escaped = String::new();
    for character in part.chars() {
        if "[]{}\\".contains(character) {
            escaped.push('\\');
        }
        escaped.push(character);
    }
    escaped
}

fn compile(glob: &str) -> Result<Glob, globset::Error> {
    let mut builder = GlobBuilder::new(glob);
    builder.literal_separator(true).empty_alternates(true);
    builder.build()
}
