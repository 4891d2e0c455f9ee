//! What `fence diff` and `fence apply` ask about a copy's repositories.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use fence_core::printable::{printable, shown};

use super::branch::Branch;
use super::history::{self, Detail, Group};
use super::users::Users;
use super::work::Work;
use super::{apply, new_repository};
use crate::git;
use crate::held::base::{Base, Record as Had};
use crate::held::git::record::{Checkout, Hash, Record};
use crate::held::git::refs::{BRANCHES, Name};
use crate::held::git::repository::{Origin, Repository, config_in};
use crate::held::git::state::State;
use crate::held::git::text::{Kind, Line};
use crate::held::store::Held;
use crate::held::tree::Tree;

/// Answers for a real path.
type Test<'a> = &'a dyn Fn(&Path) -> bool;

pub struct Review<'a> {
    held: &'a Held,
    repositories: Vec<Rc<Repository>>,
    /// For each of `repositories`. git runs only when one is needed.
    works: Vec<OnceCell<Result<Opened, String>>>,
}

struct Opened {
    work: Work,
    groups: Vec<Group>,
}

#[derive(Default)]
pub struct Outcome {
    /// What was done, safe to print.
    pub lines: Vec<String>,
    /// What could not be done, safe to print.
    pub failures: Vec<String>,
    /// The working trees of the repositories whose commits are still held.
    pub left: Vec<PathBuf>,
}

impl<'a> Review<'a> {
    /// `new_trees` are the directories in which the job has made a `.git` directory.
    pub fn open(held: &'a Held, new_trees: &[PathBuf]) -> Result<Self> {
        let all = Repository::all(held, new_trees)
            .with_context(|| format!("cannot read {}", shown(held.directory())))?;
        Ok(Self {
            held,
            works: all.iter().map(|_| OnceCell::new()).collect(),
            repositories: all.into_iter().map(Rc::new).collect(),
        })
    }

    pub fn empty(held: &'a Held) -> Self {
        Self {
            held,
            repositories: Vec::new(),
            works: Vec::new(),
        }
    }

    /// The git directories in which the job changed a ref, a stash or an index.
    pub fn changed(&self) -> impl Iterator<Item = &Path> {
        let changed = self.repositories.iter().filter(|it| it.is_changed());
        changed.map(|it| it.record.common.as_path())
    }

    /// The commits by branch in each repository that `is_selected`, and then those that change a
    /// protected path.
    pub fn lines(
        &self,
        detail: Detail,
        is_selected: Test,
        is_protected: Test,
    ) -> Result<Vec<Line>> {
        let mut lines = Vec::new();
        let mut warnings = Vec::new();
        for opened in self.opened(Repository::has_moved_refs, is_selected) {
            let Opened { work, groups } = match opened {
                Ok(opened) => opened,
                Err(failure) => {
                    warnings.push(failure.clone());
                    continue;
                }
            };
            let prefix = work.repository.prefix(self.held);
            if work.repository.origin == Origin::Job {
                lines.push(Line::new(
                    Kind::Heading,
                    format!("{prefix}a new repository"),
                ));
            }
            lines.extend(history::lines(work, groups, &prefix, detail)?);
            warnings.extend(work.refused.iter().map(|it| format!("{prefix}{it}")));
        }
        for repository in &self.repositories {
            if repository.is_changed()
                && !repository.has_moved_refs()
                && is_selected(repository.selected_by(self.held))
            {
                let prefix = repository.prefix(self.held);
                let heading = format!("{prefix}index: the job changed what is staged");
                lines.push(Line::new(Kind::Heading, heading));
            }
        }
        warnings.extend(self.protected_commits(is_selected, is_protected)?);
        lines.extend(warnings.iter().map(|it| Line::new(Kind::Warning, it)));
        Ok(lines)
    }

    /// A line for each commit that changes a protected path, or one that was hidden from the job.
    pub fn protected_commits(&self, is_selected: Test, is_protected: Test) -> Result<Vec<String>> {
        let mut lines = Vec::new();
        let opened = self.opened(Repository::has_moved_refs, is_selected);
        if opened.is_empty() {
            return Ok(lines);
        }
        let base = self.held.base()?;
        let is_named =
            |path: &Path| is_protected(path) || nearest(&base, path) == Some(&Had::Excluded);
        for Opened { work, groups } in opened.into_iter().flatten() {
            let prefix = work.repository.prefix(self.held);
            let found = history::protected(work, groups, &is_named)?;
            lines.extend(found.iter().map(|it| format!("{prefix}{it}")));
        }
        Ok(lines)
    }

    /// Changes nothing, and fails if another git's lock is in the way.
    pub fn prepare(&self, is_left_out: Test) -> Result<()> {
        let opened = self.opened(Repository::is_changed, &|it| !is_left_out(it));
        for Opened { work, .. } in opened.into_iter().flatten() {
            if let Ok(users) = Users::read(self.held, work.record()) {
                apply::check_locks(self.held, work, &users)?;
            }
        }
        Ok(())
    }

    /// Call it once the files are written. `is_left_out` says which of the job's changes were not.
    pub fn apply(&self, is_left_out: Test) -> Outcome {
        let mut outcome = Outcome::default();
        let changed = self.repositories.iter().filter(|it| it.is_changed());
        let places = changed.map(|it| it.selected_by(self.held));
        outcome
            .left
            .extend(places.filter(|it| is_left_out(it)).map(PathBuf::from));
        for opened in self.opened(Repository::is_changed, &|it| !is_left_out(it)) {
            let work = match opened {
                Ok(opened) => &opened.work,
                Err(failure) => {
                    outcome.failures.push(failure.clone());
                    continue;
                }
            };
            outcome.note(self.held, work, |lines| {
                if work.repository.origin == Origin::Job {
                    lines.extend(new_repository::make(self.held, work)?);
                }
                apply::apply(self.held, work, is_left_out, lines)?;
                ensure!(work.refused.is_empty(), work.refused.join("; "));
                // A later apply, of what is left, must not undo what the user does after this one.
                Ok(work.record().save(self.held, &work.state)?)
            });
        }
        outcome
    }

    /// `files` are the real paths of the changes to commit.
    pub fn to_branch(&self, name: &str, files: &[PathBuf], is_left_out: Test) -> Result<Outcome> {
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
            tips: BTreeMap::new(),
        };
        let mut outcome = Outcome::default();
        let works = self.works_for_branch(files, &mut outcome)?;

        let checkouts = works.iter().flat_map(|work| {
            let checkouts = work.record().checkouts.iter();
            checkouts.map(move |it| (it.tree.as_path(), (work, it)))
        });
        let checkouts = BTreeMap::from_iter(checkouts);
        let mut by_tree = BTreeMap::<&Path, Vec<&Path>>::new();
        for file in files {
            if let Some(tree) = file
                .ancestors()
                .skip(1)
                .find(|it| checkouts.contains_key(it))
            {
                by_tree.entry(tree).or_default().push(file);
            }
        }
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

    fn opened(
        &self,
        is_wanted: fn(&Repository) -> bool,
        is_selected: Test,
    ) -> Vec<&Result<Opened, String>> {
        let open = |repository: &Rc<Repository>| -> Result<Opened> {
            let work = Work::open(self.held, repository.clone())?;
            let groups = history::groups(&work)?;
            Ok(Opened { work, groups })
        };
        let all = self.repositories.iter().zip(&self.works);
        let wanted = all.filter(|(it, _)| is_wanted(it) && is_selected(it.selected_by(self.held)));
        let opened = wanted.map(|(it, cell)| {
            cell.get_or_init(|| open(it).map_err(|error| cannot_read(&it.record, &error)))
        });
        opened.collect()
    }
}

impl Outcome {
    /// One repository's failure does not stop the others.
    fn note(
        &mut self,
        held: &Held,
        work: &Work,
        step: impl FnOnce(&mut Vec<String>) -> Result<()>,
    ) {
        let prefix = work.repository.prefix(held);
        let mut lines = Vec::new();
        if let Err(error) = step(&mut lines) {
            let text = format!("{prefix}{error:#}");
            self.failures.push(printable(&text).into());
        }
        self.lines
            .extend(lines.iter().map(|it| format!("{prefix}{it}")));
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

fn cannot_read(record: &Record, error: &anyhow::Error) -> String {
    let why = format!("{error:#}");
    format!(
        "cannot read the job's commits in {}: {}",
        shown(&record.common),
        printable(&why)
    )
}

/// The record of `path`, or else of the innermost directory above it that has one.
fn nearest<'a>(base: &'a Base, path: &Path) -> Option<&'a Had> {
    path.ancestors().find_map(|it| base.get(it))
}
