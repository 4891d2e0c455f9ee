//! The steps of `fence apply --branch`, over all of a copy's repositories.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result};
use fence_core::printable::{printable, shown};

use super::branch::Branch;
use super::commands::{Review, Test, by_tree, cannot_read, nearest};
use super::outcome::Outcome;
use super::work::Work;
use crate::git;
use crate::held::base::Record as Had;
use crate::held::git::record::{Checkout, Hash, Record};
use crate::held::git::refs::{BRANCHES, Name};
use crate::held::git::repository::{Origin, Repository, config_in};
use crate::held::git::state::State;
use crate::held::tree::Tree;

impl Review<'_> {
    /// `files` are the real paths of the changes to commit.
    pub fn to_branch(
        &self,
        name: &str,
        files: &[PathBuf],
        is_left_out: Test,
        is_untracked: Test,
    ) -> Result<Outcome> {
        let valid = Name::within(BRANCHES, name.as_bytes());
        let valid = valid.filter(|_| !name.starts_with('-') && name != "HEAD");
        let base = self.held.base()?;
        let is_not_copied =
            |path: &Path| matches!(nearest(&base, path), Some(Had::Excluded | Had::Shared));
        let mut branch = Branch {
            held: self.held,
            name: valid.with_context(|| {
                format!("git does not allow the branch name `{}`", printable(name))
            })?,
            is_left_out: &|path| is_left_out(path) || is_not_copied(path),
            is_untracked,
            tips: BTreeMap::new(),
            untrackable: BTreeSet::new(),
        };
        let mut outcome = Outcome::default();
        let works = self.works_for_branch(files, &mut outcome)?;

        let checkouts = works.iter().flat_map(|work| {
            let checkouts = work.record().checkouts.iter();
            checkouts.map(move |it| (it.tree.as_path(), (work, it)))
        });
        let checkouts = BTreeMap::from_iter(checkouts);
        let by_tree = by_tree(files.iter().map(PathBuf::as_path), &checkouts);
        // A submodule comes before the repository that names its commit.
        for (tree, (work, checkout)) in checkouts.iter().rev() {
            branch.commit(work, checkout, by_tree.get(tree).map_or(&[], Vec::as_slice))?;
        }
        works.iter().try_for_each(|work| branch.check(work))?;
        for work in works.iter().rev() {
            // The job's files are on the branch, whatever is wrong with its commits.
            if !work.refused.is_empty() {
                outcome.left.push(work.place().into());
            }
            outcome.note(self.held, work, |lines| {
                lines.extend(work.refused.iter().cloned());
                branch.publish(work, lines)
            });
        }
        outcome.off_branch = branch.untrackable;
        Ok(outcome)
    }

    /// The user's repositories in which the job did anything, and the project's in any case.
    fn works_for_branch(&self, files: &[PathBuf], outcome: &mut Outcome) -> Result<Vec<Work>> {
        let project = &self.held.about.project;
        let changed_trees = BTreeSet::from_iter(files.iter().flat_map(|it| it.ancestors().skip(1)));
        let mut works = Vec::new();
        for repository in &self.repositories {
            let record = &repository.record;
            let mut trees = record.checkouts.iter().map(|it| &it.tree);
            if repository.origin == Origin::Job {
                outcome.left.push(repository.place().into());
            } else if repository.is_changed()
                || trees.any(|it| it == project || changed_trees.contains(&**it))
            {
                works.push(Work::open(self.held, repository.clone()).or_else(|error| {
                    outcome.left.push(repository.place().into());
                    outcome.lines.push(cannot_read(record, &error));
                    Work::open(
                        self.held,
                        unchanged(record.clone(), repository.start.clone()),
                    )
                })?);
            }
        }
        if works.iter().all(|work| work.place() != project) {
            works.push(Work::open(self.held, self.project_as_it_is()?)?);
        }
        Ok(works)
    }

    /// For a run that had no copy of it.
    fn project_as_it_is(&self) -> Result<Rc<Repository>> {
        let tree = self.held.about.project.clone();
        let own = git::git_dir(&tree).and_then(|it| it.canonicalize().ok());
        let own = own.with_context(|| {
            format!(
                "{} is not a git repository; apply without --branch",
                shown(&tree)
            )
        })?;
        let common = git::common_dir(&own).canonicalize()?;
        let users = Tree::real()?;
        let worktree = own.strip_prefix(&common)?.into();
        let state = State::read(&users, &common)?;
        let record = Record {
            number: self
                .repositories
                .last()
                .map_or(0, |it| it.record.number + 1),
            hash: Hash::of(&config_in(&users, &common)),
            checkouts: vec![Checkout { tree, worktree }],
            common,
        };
        Ok(unchanged(record, state))
    }
}

fn unchanged(record: Record, state: State) -> Rc<Repository> {
    Rc::new(Repository {
        record,
        origin: Origin::User,
        job: Ok(state.clone()),
        start: state,
    })
}
