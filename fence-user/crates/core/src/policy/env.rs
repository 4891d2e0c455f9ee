//! Patterns for the environment variables that a job does not get.

use std::ffi::OsStr;
use std::fmt;

use wildmatch::WildMatch;

use super::error::{PolicyError, policy_error, printable, quoted};

/// A variable's name, in which `*` matches any characters and `?` one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct EnvPattern {
    pattern: String,
    /// Patterns for names that this one leaves alone.
    except: Vec<String>,
    any_case: bool,
}

impl EnvPattern {
    pub(super) fn parse(text: &str) -> Result<Self, PolicyError> {
        // Such a pattern would match nothing, and leave the variable that was meant visible.
        if let Some((name, _)) = text.split_once('=') {
            return Err(policy_error!(
                "{} is followed by a value; write only the variable's name",
                quoted(name)
            ));
        }
        let is_stray = |c: char| c.is_whitespace() || "\0$,;![]{}".contains(c);
        if text.is_empty() || text.contains(is_stray) {
            return Err(policy_error!(
                "{} is not a variable's name; give each name an entry or a flag of its own, with `*` or `?` as wildcards, as in AWS_*",
                quoted(text)
            ));
        }
        Ok(Self {
            pattern: text.into(),
            except: Vec::new(),
            any_case: false,
        })
    }

    /// Every variable but those that match one of `kept`, in any case.
    pub(super) fn all_but(kept: Vec<String>) -> Self {
        Self {
            pattern: "*".into(),
            except: kept,
            any_case: true,
        }
    }

    pub(super) fn in_any_case(self) -> Self {
        Self {
            any_case: true,
            ..self
        }
    }

    pub fn matches(&self, name: &OsStr) -> bool {
        let name = name.to_string_lossy();
        let matches = |pattern: &String| {
            if self.any_case {
                WildMatch::new_case_insensitive(pattern).matches(&name)
            } else {
                WildMatch::new(pattern).matches(&name)
            }
        };
        matches(&self.pattern) && !self.except.iter().any(matches)
    }
}

impl fmt::Display for EnvPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&printable(&self.pattern))?;
        match &self.except[..] {
            [] => Ok(()),
            except => write!(f, " except {}", printable(&except.join(" "))),
        }
    }
}
