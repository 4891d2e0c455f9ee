//! The name of an environment variable.

use std::fmt;

use crate::policy::error::{PolicyError, policy_error};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Variable(String);

impl Variable {
    /// `key` is the policy's key. An error does not repeat the text, which may be a credential that
    /// the shell put there.
    pub(super) fn parse(key: &str, text: &str) -> Result<Self, PolicyError> {
        let is_name = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
            && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if is_name && !Self::looks_like_a_token(text) {
            return Ok(Self(text.into()));
        }
        Err(policy_error!(
            "{key} takes the name of a variable, such as MY_KEY, with no `$` and no value"
        ))
    }

    /// Such as GitHub's `ghp_` and 36 random characters.
    fn looks_like_a_token(text: &str) -> bool {
        let is_random = |word: &str| {
            word.len() >= 20
                && word.contains(|c: char| c.is_ascii_digit())
                && word.contains(|c: char| c.is_ascii_lowercase())
        };
        let has_prefix = ["ghp_", "gho_", "ghs_", "github_pat_", "hf_", "sk_"]
            .iter()
            .any(|it| text.starts_with(it));
        text.split('_').any(is_random) || has_prefix && text.len() >= 20
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Variable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
