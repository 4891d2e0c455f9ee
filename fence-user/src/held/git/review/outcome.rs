//! What an apply did in a copy's repositories.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::Result;
use fence_core::printable::printable;

use super::work::Work;
use crate::held::store::Held;

#[derive(Default)]
pub struct Outcome {
    /// What was done, safe to print.
    pub lines: Vec<String>,
    /// What could not be done, safe to print.
    pub failures: Vec<String>,
    /// The working trees of the repositories whose commits are still held.
    pub left: Vec<PathBuf>,
    /// The changed files that `--branch` could put in no commit.
    pub off_branch: BTreeSet<PathBuf>,
}

impl Outcome {
    /// One repository's failure does not stop the others.
    pub(super) fn note(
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
