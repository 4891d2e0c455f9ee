//! The parts of `fence diff`, in order: commits, files, protected paths and ignored files.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::Path;

use anyhow::Result;

use super::names::Place;
use super::output::{Form, Output};
use super::pair::{self, Item};
use super::patch::Patcher;
use super::{git, stat};
use crate::held::{self, Change, Class, Review, Skipped};
use crate::report::text_page::{BOLD, FIX, PLAIN, Terminal, WARNING};

#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    Patch,
    Stat,
}

struct Page<'a> {
    output: Output<'a>,
    review: &'a Review<'a>,
    patcher: Patcher<'a>,
    place: Place<'a>,
    detail: Detail,
    is_empty: bool,
}

/// Returns whether there was anything to show.
pub fn render(
    writer: &mut dyn Write,
    review: &Review,
    place: Place,
    detail: Detail,
    terminal: Terminal,
) -> Result<bool> {
    let mut ordinary = Vec::new();
    let mut protected = BTreeMap::<(&Path, &str), Vec<&Change>>::new();
    let mut ignored = Vec::new();
    let selection = &review.selection;
    for change in review
        .changes
        .listed()
        .filter(|it| selection.covers(&it.path))
    {
        match &change.class {
            Class::Protected { root, reason } => {
                protected.entry((root, reason)).or_default().push(change);
            }
            Class::Ignored { .. } if !selection.takes(change) => ignored.push(change),
            Class::Ignored { .. } | Class::Ordinary => ordinary.push(change),
        }
    }
    let mut page = Page {
        output: Output { writer, terminal },
        review,
        patcher: Patcher {
            sides: &review.sides,
            place,
            hash: review.hash(),
        },
        place,
        detail,
        is_empty: true,
    };
    page.commits()?;
    if !ordinary.is_empty() {
        page.begin_section()?;
        page.files(&ordinary, Form::Patch)?;
    }
    page.settings()?;
    for ((root, reason), changes) in protected {
        page.protected(root, reason, &changes)?;
    }
    page.ignored(&ignored)?;
    page.skipped()?;
    Ok(!page.is_empty)
}

impl Page<'_> {
    fn begin_section(&mut self) -> io::Result<()> {
        if !std::mem::take(&mut self.is_empty) {
            self.output.text(PLAIN, "")?;
        }
        Ok(())
    }

    fn commits(&mut self) -> Result<()> {
        let mut lines = self.review.commit_lines(match self.detail {
            Detail::Patch => held::git::Detail::Patch,
            Detail::Stat => held::git::Detail::Stat,
        })?;
        lines.pop_if(|last| last.text.is_empty());
        if !lines.is_empty() {
            self.begin_section()?;
        }
        Ok(git::write(&mut self.output, &lines)?)
    }

    fn settings(&mut self) -> io::Result<()> {
        let review = self.review;
        let all = review.git.settings.iter();
        for settings in all.filter(|it| review.selection.covers(&it.change.path)) {
            let path = &settings.change.path;
            let harmless = settings.file.harmless_lines();
            if !harmless.is_empty() {
                self.begin_section()?;
                let heading = format!("Harmless git settings: {}", self.place.name(path));
                self.output.comment(BOLD, &heading)?;
                git::write(&mut self.output, &harmless)?;
            }
            let protected = settings.file.protected_lines();
            if !protected.is_empty() {
                self.protected_heading(path, "these settings can run programs, or steer your git")?;
                git::write(&mut self.output, &protected)?;
            }
        }
        Ok(())
    }

    fn files(&mut self, changes: &[&Change], form: Form) -> io::Result<()> {
        let sides = &self.review.sides;
        let items = pair::items(changes, sides);
        if self.detail == Detail::Stat {
            return stat::write(&mut self.output, &items, sides, self.place);
        }
        for item in &items {
            match item {
                Item::Pair(pair) => self.patcher.write(&mut self.output, pair, form)?,
                Item::Directory(change) => {
                    let name = self.place.name(&change.path);
                    let line = format!("{}: {name}/", stat::of_directory(change));
                    self.output.comment(BOLD, &line)?;
                }
            }
        }
        Ok(())
    }

    fn protected_heading(&mut self, root: &Path, reason: &str) -> io::Result<()> {
        self.begin_section()?;
        let heading = format!("Protected: {} ({reason})", self.place.name(root));
        self.output.comment(WARNING.bold(), &heading)?;
        let how = format!(
            "Applied only when named: {}",
            self.place.apply_command(root)
        );
        self.output.comment(FIX, &how)
    }

    fn protected(&mut self, root: &Path, reason: &str, changes: &[&Change]) -> io::Result<()> {
        self.protected_heading(root, reason)?;
        let is_for_git = root
            .strip_prefix(self.place.project)
            .is_ok_and(|inner| !inner.iter().any(|name| name == ".git"));
        let is_named = changes.iter().all(|it| self.review.selection.takes(it));
        let form = if is_for_git && is_named {
            Form::Patch
        } else {
            Form::Quoted
        };
        self.files(changes, form)
    }

    fn ignored(&mut self, changes: &[&Change]) -> io::Result<()> {
        if changes.is_empty() {
            return Ok(());
        }
        self.begin_section()?;
        let id = self.place.id;
        let heading =
            format!("Ignored files, shown and applied only when named: fence apply {id} -- PATH");
        self.output.comment(BOLD, &heading)?;
        for change in changes {
            let is_directory = change.before.is_directory() || change.after.is_directory();
            let slash = if is_directory { "/" } else { "" };
            let name = self.place.name(&change.path);
            let line = format!("  {:9}{name}{slash}", change.kind().to_string());
            self.output.comment(PLAIN, &line)?;
        }
        Ok(())
    }

    fn skipped(&mut self) -> io::Result<()> {
        let review = self.review;
        let mut lines = Vec::new();
        for skipped in &review.changes.skipped {
            let (path, why) = match skipped {
                Skipped::Special(path) => {
                    (path, "A pipe, socket or device, which is never applied")
                }
                Skipped::Unreadable(path) => (path, "Cannot be read"),
            };
            if review.selection.covers(path) {
                lines.push(format!("{why}: {}", self.place.name(path)));
            }
        }
        if !lines.is_empty() {
            self.begin_section()?;
        }
        for line in lines {
            self.output.comment(WARNING, &line)?;
        }
        Ok(())
    }
}
