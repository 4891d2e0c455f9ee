//! What the command line asks of `fence attach`, beyond the options of every run.

use std::path::PathBuf;

use super::ci_job::CiJob;
use super::target::Selection;
use crate::session::control::RunName;

pub struct AttachOptions {
    pub selection: Selection,
    pub afterwards: Afterwards,
    pub name: Option<RunName>,
    /// An absolute path.
    pub metrics: Option<PathBuf>,
    pub ci_job: Option<CiJob>,
}

/// What becomes of the targets when `fence attach` ends.
#[derive(Clone, Copy, PartialEq)]
pub enum Afterwards {
    Detach,
    /// `--no-detach`.
    StayFenced,
}

impl AttachOptions {
    /// Whether another run is expected to take over from this one.
    pub(super) fn is_lasting(&self) -> bool {
        self.afterwards == Afterwards::StayFenced && self.ci_job.is_none()
    }
}
