//! What the command line asks of a session, and what comes of it.

use std::rc::Rc;

use fence_core::policy::Request;
use fence_core::receipt::{Exit, Finished, Mode};

use crate::os::log_opener::LogOpener;
use crate::record::OutputOptions;

/// The exit status when fence itself fails.
pub const FAILURE: u8 = 125;

#[derive(Default)]
pub struct Options {
    pub purpose: Purpose,
    pub request: Request,
    pub record: OutputOptions,
    /// Whether the record goes only to the named files, and not among the user's runs.
    pub is_unlisted: bool,
    pub verbose: bool,
    pub trace_files: bool,
    /// The COMMAND of `--ask`.
    pub ask: Option<String>,
    /// The NAME of `--user`.
    pub user: Option<String>,
    /// The RUN of `--resume`, or the one to settle.
    pub resume: Option<String>,
}

/// Why a fence is built.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Purpose {
    #[default]
    Work,
    /// `--preflight-only`, which keeps no record.
    Preflight,
    /// `fence doctor`, which keeps no record, and builds no route so that it needs no credential.
    Doctor,
    /// Settling the copy of a killed run, which is otherwise like [`Self::Doctor`].
    Settle,
}

impl Purpose {
    /// Whether the fence is the one that the user asked for, and not one of fence's own.
    pub fn is_users_run(self) -> bool {
        matches!(self, Self::Work | Self::Preflight)
    }
}

pub struct RunEnd {
    pub exit: Exit,
    pub finished: Finished,
    pub opener: Rc<LogOpener>,
}

impl Options {
    pub(super) fn mode(&self) -> Mode {
        Mode::of(self.request.audit)
    }
}
