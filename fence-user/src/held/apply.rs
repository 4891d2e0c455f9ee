//! The steps of `fence apply`.

use anyhow::{Result, ensure};
use fence_core::printable::shown;
use rustix::fs::OFlags;

use super::change::{Change, Class};
use super::conflicts::{Checker, Conflict};
use super::marks::Mark;
use super::review::Review;
use super::write::{record_applied, write};

pub enum Outcome {
    /// Nothing was changed.
    Conflicts(Vec<Conflict>),
    Applied(Applied),
}

pub struct Applied {
    pub taken: Vec<Change>,
    /// What was done with commits, branches and settings.
    pub git_lines: Vec<String>,
    pub left: Vec<Change>,
    pub rest: Rest,
}

/// What the store is still needed for.
#[derive(Clone, Copy, PartialEq)]
pub enum Rest {
    /// The caller removes it.
    Nothing,
    /// It is pruned after [`super::IGNORED_DAYS`].
    Ignored,
    Work,
}

impl Review<'_> {
    /// Call it with the store's lock, when the run has ended.
    pub fn apply(&self) -> Result<Outcome> {
        let held = self.held;
        let project = self.sides.users.open(self.project(), OFlags::DIRECTORY);
        ensure!(
            project.is_ok(),
            "the project is no longer at {}; move it back there first",
            shown(self.project())
        );
        let split = self.selection.split(&self.changes.list);
        let checker = Checker {
            sides: &self.sides,
            started: held.about.started,
            is_repeated: held.marks().has(Mark::Applying),
        };
        let plan = checker.plan(&split.taken)?;
        if !plan.conflicts.is_empty() {
            return Ok(Outcome::Conflicts(plan.conflicts));
        }

        held.marks().set(Mark::Applying, "")?;
        write(&self.sides, &plan.steps)?;
        let git_lines = Vec::new();
        // The store may be the only other copy of this work, and it is about to go.
        rustix::fs::syncfs(project?)?;

        let applied = self.conclude(&split.taken, &split.left, git_lines)?;
        if applied.rest != Rest::Nothing {
            record_applied(held, &self.sides, &split)?;
            held.marks().clear(Mark::Applying)?;
            held.marks().clear(Mark::Size)?;
        }
        Ok(Outcome::Applied(applied))
    }

    /// Touches no file of the user's.
    pub fn apply_to_branch(&self, name: &str) -> Result<Outcome> {
        anyhow::bail!("cannot make the branch {name}: the run holds no copy of a repository")
    }

    fn conclude(
        &self,
        taken: &[&Change],
        left: &[&Change],
        git_lines: Vec<String>,
    ) -> Result<Applied> {
        let left = Vec::from_iter(left.iter().copied().cloned());
        let is_ignored = |change: &Change| matches!(change.class, Class::Ignored { .. });
        let rest = if self.changes.unreadable().next().is_some() || !left.iter().all(is_ignored) {
            Rest::Work
        } else if left.is_empty() {
            Rest::Nothing
        } else {
            self.held.marks().set(Mark::OnlyIgnored, "")?;
            Rest::Ignored
        };
        Ok(Applied {
            taken: taken.iter().copied().cloned().collect(),
            git_lines,
            left,
            rest,
        })
    }
}
