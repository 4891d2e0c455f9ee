//! A store, opened to see what the job changed.

use std::cell::LazyCell;
use std::path::Path;

use anyhow::{Context as _, Result};
use fence_core::policy::Context;
use fence_core::printable::shown;

use super::change::{Change, Changes, Class, Version};
use super::compare::{Closed, Comparison};
use super::git;
use super::git_changes::GitChanges;
use super::ignored::{Ignored, Whose};
use super::protection::Protection;
use super::repositories::Repositories;
use super::selection::Selection;
use super::sides::Sides;
use super::store::{Held, Mode};

pub struct Review<'a> {
    pub held: &'a Held,
    pub sides: Sides<'a>,
    pub selection: Selection,
    /// All of them, whatever the selection.
    pub changes: Changes,
    pub git: GitChanges<'a>,
    context: &'a Context,
}

impl<'a> Review<'a> {
    /// An ignored directory is compared in full only if `selection` names it.
    pub fn open(held: &'a Held, selection: Selection, context: &'a Context) -> Result<Self> {
        let closed = if held.is_live() {
            Closed::Skip
        } else {
            Closed::Open
        };
        Self::open_with(held, selection, context, closed)
    }

    pub(super) fn open_with(
        held: &'a Held,
        selection: Selection,
        context: &'a Context,
        closed: Closed,
    ) -> Result<Self> {
        let cannot_read = || format!("cannot read {}", shown(held.directory()));
        let mut review = Self {
            held,
            sides: Sides::of(held).with_context(cannot_read)?,
            selection,
            changes: Changes::default(),
            git: GitChanges::none(held),
            context,
        };
        if !held.is_filled() {
            return Ok(review);
        }
        let is_copy = held.about.mode == Mode::Copy;
        let comparison = Comparison {
            sides: &review.sides,
            ignored: is_copy
                .then(|| Ignored::new(&review.sides, review.repositories(), Whose::Users)),
            selection: &review.selection,
            closed,
        };
        let mut changes = comparison.run().with_context(cannot_read)?;
        if !changes.list.is_empty() {
            let protection = review.protection();
            for change in &mut changes.list {
                if let Some(class) = protection.of(change) {
                    change.class = class;
                }
            }
        }
        review.git = GitChanges::take_from(
            &mut changes,
            held,
            &review.sides,
            &review.selection,
            context,
        )?;
        review.changes = changes;
        Ok(review)
    }

    pub fn project(&self) -> &Path {
        &self.held.about.project
    }

    /// Whether the run's store has, or had, anything at `path`.
    pub fn knows(&self, path: &Path) -> bool {
        let mut paths = self.changes.list.iter().map(|change| &change.path);
        self.sides.base.node(path).is_some() || paths.any(|changed| changed.starts_with(path))
    }

    /// How the project's repository names its objects.
    pub fn hash(&self) -> gix_hash::Kind {
        let repositories = self.repositories();
        let repository = repositories.around(&self.project().join(".git")).next();
        repository.map_or(gix_hash::Kind::Sha1, |repository| repository.hash)
    }

    /// The commits of the selected repositories.
    pub fn commit_lines(&self, detail: git::Detail) -> Result<Vec<git::Line>> {
        let is_selected = |path: &Path| self.selection.covers(path);
        self.git
            .commits
            .lines(detail, &is_selected, &self.protected_in_commits())
    }

    /// Tells whether a commit that changes a path is to be named.
    pub(super) fn protected_in_commits(&self) -> impl Fn(&Path) -> bool {
        let protection = LazyCell::new(|| self.protection());
        let changes = &self.changes.list;
        move |path| {
            let at = changes.binary_search_by(|it| it.path.as_path().cmp(path));
            at.is_ok_and(|at| matches!(changes[at].class, Class::Protected { .. }))
                || protection.covers_commit_of(path)
        }
    }

    pub(super) fn protection(&self) -> Protection<'_> {
        Protection::new(
            &self.held.about,
            &self.sides,
            self.repositories(),
            self.context,
        )
    }

    /// The changes, of which those count as ignored too that the job's own `git add -A` would leave out.
    pub(super) fn changes_by_jobs_rules(&self, ignored: &Ignored) -> Vec<Change> {
        let mut changes = self.changes.list.clone();
        for change in &mut changes {
            if change.class == Class::Ordinary
                && change.after != Version::Absent
                && let Some(root) = ignored.root_of(&change.path, change.after.is_directory())
            {
                change.class = Class::Ignored { root: root.into() };
            }
        }
        changes
    }

    pub(super) fn ignored_by_job(&self) -> Ignored<'_> {
        Ignored::new(&self.sides, self.repositories(), Whose::Jobs)
    }

    fn repositories(&self) -> Repositories<'_> {
        Repositories::new(self.project(), &self.sides.base, self.context)
    }
}
