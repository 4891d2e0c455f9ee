//! The last policy that a lasting attachment had in force, for a start at which its file has a mistake.
//!
//! To fail would be an outage where a fence was left with no resolver, and at boot it would leave
//! the host open.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use fence_core::policy::{Loaded, PolicySummary, trust};
use fence_core::receipt::{Limit, limits};
use fence_wire::coverage::Coverage;

use super::target::list;
use crate::os::service;

const DIRECTORY: &str = "/var/lib/fence/last-good";

pub struct LastGood {
    pub path: PathBuf,
    is_booting: bool,
    takes_over: bool,
}

/// What is put in force in place of a policy that has a mistake.
pub struct Fallback {
    pub mistake: String,
    pub limit: Limit,
}

impl LastGood {
    /// Call it as root.
    pub fn of(coverage: &Coverage) -> Self {
        // If this fails, so does saving the policy, which says why.
        let _ = DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(DIRECTORY);
        let name = if coverage.is_host {
            "host".into()
        } else {
            trust::sha256(list(coverage.targets()).as_bytes())
        };
        let others = fence_helper::attachments();
        Self {
            path: Path::new(DIRECTORY).join(name).with_extension("json"),
            is_booting: service::is_main_process() && service::is_booting(),
            takes_over: others
                .iter()
                .any(|it| !it.is_live && coverage.replaces(&it.coverage)),
        }
    }

    /// Fails with `mistake` where that leaves the host as it is, so that whoever starts a fence for
    /// the first time sees the error.
    pub fn instead_of(&self, mistake: anyhow::Error) -> Result<(Loaded, Fallback)> {
        let (loaded, instead) = match self.read() {
            Some(loaded) if self.is_booting || self.takes_over => (loaded, "the last good one"),
            None if self.is_booting => {
                let nothing = Loaded::of_summary(&PolicySummary::default(), &self.path)?;
                (nothing, "an empty list")
            }
            _ => return Err(mistake),
        };
        let mistake = format!("{mistake:#}");
        let fallback = Fallback {
            limit: limits::policy_fallback(&mistake, instead),
            mistake,
        };
        Ok((loaded, fallback))
    }

    fn read(&self) -> Option<Loaded> {
        let summary = serde_json::from_slice(&fs::read(&self.path).ok()?).ok()?;
        Loaded::of_summary(&summary, &self.path).ok()
    }
}
