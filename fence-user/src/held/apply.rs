//! The steps of `fence apply`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use fence_core::printable::shown;
use rustix::fs::OFlags;

use super::change::{Change, Class, Extent, Source, Version};
use super::conflicts::{Cause, Checker, Conflict};
use super::git;
use super::git::settings::Keys;
use super::marks::Mark;
use super::review::Review;
use super::selection::{Selection, Split};
use super::store::Mode;
use super::tree::Entry;
use super::write::{record_applied, write};

pub enum Outcome {
    /// Nothing was changed.
    Conflicts(Vec<Conflict>),
    Applied(Applied),
}

pub struct Applied {
    pub taken: Vec<Change>,
    /// What was done with commits, branches and settings, and what could not be.
    pub git: git::Outcome,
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
        let mut split = self.selection.split(&self.changes.list);
        let checker = Checker {
            sides: &self.sides,
            started: held.about.started,
            shared_inodes: held.shared_inodes(),
            is_repeated: held.marks().has(Mark::Applying),
        };
        let mut plan = checker.plan(&split.taken)?;
        for settings in &self.git.settings {
            let keys = settings.file.conflicts(settings.keys(&self.selection));
            plan.conflicts.extend(keys.into_iter().map(|key| Conflict {
                path: settings.change.path.clone(),
                cause: Cause::Setting(key),
            }));
        }
        if !plan.conflicts.is_empty() {
            return Ok(Outcome::Conflicts(plan.conflicts));
        }
        let is_left_out = self.left_out_of(&self.selection, &split);
        let commits = &self.git.commits;
        commits.prepare(&is_left_out)?;
        let mut lines =
            commits.protected_commits(&|it| !is_left_out(it), &self.protected_in_commits())?;

        let replaced = plan.steps.iter().filter(|step| {
            step.change.class == Class::Ordinary
                && matches!(step.found, Entry::File { .. } | Entry::Symlink { .. })
        });
        lines.extend(commits.back_up(&Vec::from_iter(replaced.map(|it| &*it.change.path)))?);

        held.marks().set(Mark::Applying, "")?;
        write(&self.sides, &plan.steps)?;
        // Settings come before refs, since whether one is harmless depends on whose its branch is.
        self.apply_settings(&mut split, &mut lines)?;
        let mut git = commits.apply(&is_left_out);
        git.lines.append(&mut lines);
        // A new submodule has got its `.git` file with its repository.
        split
            .left
            .retain(|it| !(it.path.ends_with(".git") && self.has_arrived(it)));
        // The store may be the only other copy of this work, and it is about to go.
        rustix::fs::syncfs(project?)?;

        let applied = self.conclude(&split.taken, &split.left, git)?;
        if applied.rest != Rest::Nothing {
            record_applied(held, &self.sides, &split)?;
            held.marks().clear(Mark::Applying)?;
            held.marks().clear(Mark::Size)?;
        }
        Ok(Outcome::Applied(applied))
    }

    /// Touches no file of the user's. Naming only protected or ignored paths adds them to the ordinary ones.
    pub fn apply_to_branch(&self, name: &str) -> Result<Outcome> {
        let mut selection = Selection(self.selection.0.clone());
        let is_ordinary = |change: &&Change| change.class == Class::Ordinary;
        let ignored = self.ignored_by_job();
        let changes = self.changes_by_jobs_rules(&ignored);
        let listed = changes.iter().filter(|it| it.extent != Extent::Implied);
        let mut ordinary = listed.filter(is_ordinary);
        if !selection.0.is_empty() && !ordinary.any(|it| selection.covers(&it.path)) {
            selection.0.push(self.project().into());
        }
        let mut split = selection.split(&changes);
        let fits_on_branch = |path: &Path| {
            let inside = path.strip_prefix(self.project());
            inside.is_ok_and(|it| it.iter().all(|name| name != ".git"))
        };
        split
            .left
            .extend(split.taken.extract_if(.., |it| !fits_on_branch(&it.path)));

        let files = Vec::from_iter(split.taken.iter().map(|it| it.path.clone()));
        let commits = &self.git.commits;
        let is_left_out = self.left_out_of(&selection, &split);
        let is_untracked = |it: &Path| selection.covers(it) && ignored.root_of(it, false).is_some();
        let mut git = commits.to_branch(name, &files, &is_left_out, &is_untracked)?;
        git.lines
            .extend(commits.protected_commits(&|_| true, &self.protected_in_commits())?);
        rustix::fs::syncfs(self.sides.users.open(self.project(), OFlags::DIRECTORY)?)?;

        let is_off_branch = |it: &mut &Change| git.off_branch.contains(&it.path);
        split.left.extend(split.taken.extract_if(.., is_off_branch));
        let has_all = git.failures.is_empty() && git.left.is_empty() && git.off_branch.is_empty();
        if selection.covers(self.project()) && has_all {
            self.held.marks().set(Mark::OnBranch, "")?;
        }
        let settings = self.git.settings.iter();
        let protected = settings.filter(|it| it.file.has_more_than(Keys::Harmless));
        split.left.extend(protected.map(|it| &it.change));
        Ok(Outcome::Applied(self.conclude(&[], &split.left, git)?))
    }

    /// Tells whether the job's version of a path stays held. git may have a version that no file has.
    fn left_out_of<'a>(
        &'a self,
        selection: &'a Selection,
        split: &Split,
    ) -> impl Fn(&Path) -> bool + use<'a> {
        let left = BTreeSet::<PathBuf>::from_iter(split.left.iter().map(|it| it.path.clone()));
        let protection = self.protection();
        move |path| {
            let is_copy = self.held.about.mode == Mode::Copy;
            let class = protection.of_path(path).filter(|_| is_copy);
            left.contains(path)
                || match class.as_ref().and_then(Class::root) {
                    Some(root) => !selection.names(path, root),
                    None => !selection.covers(path),
                }
        }
    }

    /// A file with a key that is not applied joins what is left.
    fn apply_settings<'a>(&'a self, split: &mut Split<'a>, lines: &mut Vec<String>) -> Result<()> {
        for settings in &self.git.settings {
            let keys = settings.keys(&self.selection);
            let set = settings.file.apply(self.held, keys)?;
            if !set.is_empty() {
                let path = &settings.change.path;
                let name = shown(path.strip_prefix(self.project()).unwrap_or(path));
                lines.push(format!("{name} has the job's {}", set.join(", ")));
            }
            if settings.file.has_more_than(keys) {
                split.left.push(&settings.change);
            }
        }
        Ok(())
    }

    fn has_arrived(&self, change: &Change) -> bool {
        let users = self.sides.users.entry(&change.path);
        let users = users.map(|it| Version::of(it, Source::User));
        let is_same = users.and_then(|it| self.sides.are_same(&change.path, &it, &change.after));
        is_same.unwrap_or(false)
    }

    fn conclude(
        &self,
        taken: &[&Change],
        left: &[&Change],
        mut git: git::Outcome,
    ) -> Result<Applied> {
        let mut left = Vec::from_iter(left.iter().copied().cloned());
        if self.held.marks().has(Mark::OnBranch) {
            left.retain(|it| it.class != Class::Ordinary);
            git.left.clear();
        }
        let is_ignored = |change: &Change| matches!(change.class, Class::Ignored { .. });
        let rest = if self.changes.unreadable().next().is_some()
            || !left.iter().all(is_ignored)
            || !git.left.is_empty()
            || !git.failures.is_empty()
        {
            Rest::Work
        } else if left.is_empty() {
            Rest::Nothing
        } else {
            self.held.marks().set(Mark::OnlyIgnored, "")?;
            Rest::Ignored
        };
        Ok(Applied {
            taken: taken.iter().copied().cloned().collect(),
            git,
            left,
            rest,
        })
    }
}
