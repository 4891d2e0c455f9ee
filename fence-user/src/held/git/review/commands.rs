//! What `fence diff` and `fence apply` ask about a copy's repositories.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use fence_core::printable::{printable, shown};

use super::history::{self, Detail, Group};
use super::outcome::Outcome;
use super::users::Users;
use super::work::Work;
use super::{apply, new_repository, new_worktree};
use crate::held::base::{Base, Record as Had};
use crate::held::git::record::Record;
use crate::held::git::repository::{Origin, Repository};
use crate::held::git::text::{Kind, Line};
use crate::held::store::Held;

/// Answers for a real path.
pub type Test<'a> = &'a dyn Fn(&Path) -> bool;

pub struct Review<'a> {
    pub(super) held: &'a Held,
    pub(super) repositories: Vec<Rc<Repository>>,
    /// For each of `repositories`. git runs only when one is needed.
    works: Vec<OnceCell<Result<Opened, String>>>,
}

struct Opened {
    work: Work,
    groups: Vec<Group>,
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
            let found = history::protected(
                work,
                groups,
                work.repository.selected_by(self.held),
                &is_named,
            )?;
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
        for repository in &self.repositories {
            match new_worktree::register(self.held, repository) {
                Ok(lines) => outcome.lines.extend(lines),
                Err(error) => outcome
                    .failures
                    .push(format!("cannot add a worktree: {error:#}")),
            }
        }
        outcome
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

pub fn cannot_read(record: &Record, error: &anyhow::Error) -> String {
    let why = format!("{error:#}");
    format!(
        "cannot read the job's commits in {}: {}",
        shown(&record.common),
        printable(&why)
    )
}

/// The record of `path`, or else of the innermost directory above it that has one.
pub fn nearest<'a>(base: &'a Base, path: &Path) -> Option<&'a Had> {
    path.ancestors().find_map(|it| base.get(it))
}

/// Sorts `files` by the innermost of the working `trees` that each is in. A file in none is left out.
pub fn by_tree<'a, T>(
    files: impl Iterator<Item = &'a Path>,
    trees: &BTreeMap<&Path, T>,
) -> BTreeMap<&'a Path, Vec<&'a Path>> {
    let mut sorted = BTreeMap::<_, Vec<_>>::new();
    for file in files {
        let mut above = file.ancestors().skip(1);
        if let Some(tree) = above.find(|it| trees.contains_key(*it)) {
            sorted.entry(tree).or_default().push(file);
        }
    }
    sorted
}
