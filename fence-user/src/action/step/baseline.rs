//! The action's `baseline` input.

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};
use fence_core::receipt::{History, Receipt};

use crate::report::{Record, merge, print_comparison};

pub struct Baseline(History);

impl Baseline {
    pub fn read(path: &Path) -> Result<Self> {
        let record = Record::find(path, None)?
            .with_context(|| format!("there is no baseline {}", path.display()))?;
        merge(&[record]).map(Self).context("the input 'baseline'")
    }

    /// Reports what is new. A step that has not failed already fails if anything is.
    pub fn judge(self, receipt: &Receipt, status: ExitCode) -> Result<ExitCode> {
        let mut history = History::default();
        history.add(receipt);
        history.compare_with(self.0);
        print_comparison(&history);
        if status != ExitCode::SUCCESS {
            return Ok(status);
        }
        if history.has_news() {
            return Ok(ExitCode::FAILURE);
        }
        history.ensure_all_is_listed()?;
        Ok(status)
    }
}
