//! The id of a run.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

const CGROUP_PREFIX: &str = "fence-";

const MAX_ID_LEN: usize = 32;

/// Identifies a run. It is validated to be safe as the name of a file and of a cgroup.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct RunId(String);

impl TryFrom<String> for RunId {
    type Error = anyhow::Error;

    fn try_from(text: String) -> anyhow::Result<Self> {
        let is_legal = |byte| matches!(byte, b'0'..=b'9' | b'a'..=b'z' | b'-');
        anyhow::ensure!(
            (1..=MAX_ID_LEN).contains(&text.len()) && text.bytes().all(is_legal),
            "a run id is up to {MAX_ID_LEN} digits, lower-case letters and hyphens; `fence ps` lists them"
        );
        Ok(Self(text))
    }
}

impl RunId {
    /// The name of this run's cgroup.
    pub fn cgroup_name(&self) -> String {
        format!("{CGROUP_PREFIX}{self}")
    }

    /// The run whose job is in `cgroup`, or in a cgroup above it.
    pub fn of_cgroup(cgroup: &Path) -> Option<Self> {
        cgroup
            .iter()
            .find_map(|name| name.to_str()?.strip_prefix(CGROUP_PREFIX)?.parse().ok())
    }
}

impl FromStr for RunId {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        text.to_owned().try_into()
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_is_never_a_path() {
        for text in ["", "..", "a/b", "A", "a\n", &"a".repeat(33)] {
            assert!(text.parse::<RunId>().is_err(), "{text:?}");
            assert!(serde_json::from_value::<RunId>(text.into()).is_err());
        }
    }
}
