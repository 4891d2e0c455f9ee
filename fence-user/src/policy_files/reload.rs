//! Reads a running fence's policy again.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use fence_core::policy::{self, Context, Loaded, Policy, PolicySummary, Request, RouteSummary};
use fence_core::printable::shown;
use fence_core::warning::Warning;
use serde::{Deserialize, Serialize};

/// Where a run's policy came from.
pub struct PolicyFiles {
    request: Request,
    context: Context,
    /// The policy at the start, for which the jail was built.
    first: Policy,
    in_force: Policy,
    last_read: Option<Policy>,
    /// The files that the jail protects, each with its inode.
    guarded: Vec<(PathBuf, Option<u64>)>,
}

/// The policy that a reload would apply.
#[derive(Serialize, Deserialize)]
pub struct Reread {
    pub summary: PolicySummary,
    pub warnings: Vec<Warning>,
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

    /// Stops watching the files whose replacements the job could not write either.
    pub fn watch_only_in(&mut self, is_writable: impl Fn(&Path) -> bool) {
        self.guarded
            .retain(|(file, _)| file.parent().is_some_and(&is_writable));
    }

    pub fn reread(&mut self) -> Result<Reread> {
        let loaded = policy::load(&self.request, &self.context)?;
        self.ensure_still_trusted(&loaded)?;
        let summary = PolicySummary {
            listen: self.first.listen().texts().collect(),
            routes: RouteSummary::all(self.first.routes()),
            ..loaded.summary()
        };
        let mut warnings = Vec::from_iter(loaded.warnings.into_iter().map(Warning::SetUp));
        if loaded.policy.needs_restart_after(&self.first) {
            let text = "changes to files, env, secrets, repos, listen, sockets, nested and the proxy take effect only in a new run";
            warnings.push(Warning::SetUp(text.into()));
        }
        self.last_read = Some(loaded.policy);
        Ok(Reread { summary, warnings })
    }

    /// Marks the policy that [`Self::reread`] last returned as applied.
    pub fn commit(&mut self) {
        if let Some(policy) = self.last_read.take() {
            self.in_force = policy;
        }
    }

    /// The policy files that were replaced, and so are no longer protected. When an editor saves by
    /// renaming, the read-only mount goes away with the old file.
    pub fn replaced(&self) -> impl Iterator<Item = &PathBuf> {
        let guarded = self.guarded.iter();
        guarded.filter_map(|(file, before)| (inode(file) != *before).then_some(file))
    }

    /// Fails if a file whose rules are in force has been edited and is no longer trusted.
    /// Otherwise, adding one host to that file would make the job lose access to all its other
    /// hosts.
    fn ensure_still_trusted(&self, loaded: &Loaded) -> Result<()> {
        // Under a lock, it is not for lack of trust that a rule is withheld.
        if loaded.policy.locked() {
            return Ok(());
        }
        let in_force: HashSet<_> = self
            .in_force
            .statements()
            .iter()
            .filter_map(|statement| Some((&statement.origin.position.as_ref()?.0, &statement.term)))
            .collect();
        for statement in &loaded.withheld {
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
