//! Reads a running fence's policy again.

use std::collections::HashSet;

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
}

/// The policy that a reload would apply.
#[derive(Serialize, Deserialize)]
pub struct Reread {
    pub summary: PolicySummary,
    pub warnings: Vec<Warning>,
}

impl PolicyFiles {
    pub fn new(request: Request, context: Context, loaded: &Loaded) -> Self {
        Self {
            request,
            context,
            first: loaded.policy.clone(),
            in_force: loaded.policy.clone(),
            last_read: None,
        }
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
