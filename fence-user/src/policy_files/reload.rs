//! Reads a running fence's policy again.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use fence_core::policy::{self, Context, Loaded, Policy, PolicySummary, Request};
use fence_core::printable::shown;
use serde::{Deserialize, Serialize};

/// Where a run's policy came from.
pub struct PolicyFiles {
    request: Request,
    context: Context,
    /// What the jail was built for.
    first: Policy,
    in_force: Policy,
    last_read: Option<Policy>,
    /// The files that the jail protects, each with its inode.
    guarded: Vec<(PathBuf, Option<u64>)>,
}

/// The policy that a reload would put in force.
#[derive(Serialize, Deserialize)]
pub struct Reread {
    pub summary: PolicySummary,
    pub warnings: Vec<String>,
}

impl PolicyFiles {
    pub fn new(request: Request, context: Context, loaded: &Loaded) -> Self {
        let guarded = loaded
            .guarded_files
            .iter()
            .filter(|file| !loaded.guarded_dirs.iter().any(|dir| file.starts_with(dir)));
        Self {
            request,
            context,
            first: loaded.policy.clone(),
            in_force: loaded.policy.clone(),
            last_read: None,
            guarded: guarded.map(|file| (file.clone(), inode(file))).collect(),
        }
    }

    pub fn reread(&mut self) -> Result<Reread> {
        let loaded = policy::load(&self.request, &self.context)?;
        self.ensure_still_trusted(&loaded)?;
        let summary = PolicySummary {
            listen: self.first.listen().texts().collect(),
            ..loaded.summary()
        };
        let mut warnings = loaded.warnings;
        if loaded.policy.needs_restart_after(&self.first) {
            let text = "changes to files, listen, sockets, nested and the proxy take effect only in a new run";
            warnings.push(text.into());
        }
        self.last_read = Some(loaded.policy);
        Ok(Reread { summary, warnings })
    }

    /// Notes that what [`Self::reread`] last gave is now in force.
    pub fn commit(&mut self) {
        if let Some(policy) = self.last_read.take() {
            self.in_force = policy;
        }
    }

    /// The files that have lost their protection. An editor that saves by renaming takes a file's
    /// read-only mount away with the old file.
    pub fn replaced(&self) -> impl Iterator<Item = &PathBuf> {
        let guarded = self.guarded.iter();
        guarded.filter_map(|(file, before)| (inode(file) != *before).then_some(file))
    }

    /// Fails if an edit has ended the trust in a file whose rules are in force. Adding one host to
    /// that file would otherwise cut the job off from all the others.
    fn ensure_still_trusted(&self, loaded: &Loaded) -> Result<()> {
        let in_force: HashSet<_> = (self.in_force.statements().iter())
            .filter_map(|statement| Some((&statement.origin.position.as_ref()?.0, &statement.term)))
            .collect();
        for statement in loaded.withheld.iter().filter(|_| !loaded.policy.locked()) {
            if let Some((file, _)) = &statement.origin.position {
                ensure!(
                    !in_force.contains(&(file, &statement.term)),
                    "{} is no longer trusted, so the run would lose all that it allows: run `fence trust` there, then reload",
                    shown(file)
                );
            }
        }
        Ok(())
    }
}

fn inode(file: &Path) -> Option<u64> {
    file.metadata().ok().map(|file| file.ino())
}
