//! What the planner is told about a run.

use std::path::{Path, PathBuf};

use fence_core::credentials::Redactions;
use fence_core::policy::{Context, Loaded};
use fence_core::receipt::Mode;

pub struct Inputs<'a> {
    pub loaded: &'a Loaded,
    pub context: &'a Context,
    pub mode: Mode,
    /// Whether Landlock blocks the host's pathname Unix sockets. If not, mounts must hide them.
    pub landlock_guards_sockets: bool,
    /// The receipt and events files, if paths were given for them.
    pub records: Vec<PathBuf>,
    /// The files of the `--ask` command.
    pub ask_files: Vec<PathBuf>,
    pub routes: RouteCredentials,
}

/// The credentials that the run's routes add to requests. The job must find no copy of one.
#[derive(Default)]
pub struct RouteCredentials {
    /// Each credential, with what the job sees in its place.
    pub redactions: Redactions,
    /// The files that git's credential helpers name, which may hold one.
    pub helper_files: Vec<PathBuf>,
}

impl Inputs<'_> {
    /// The directories that the job works in.
    pub(super) fn project_and_home(&self) -> Vec<&Path> {
        let mut directories = vec![self.loaded.project.as_path()];
        if let Some(home) = &self.context.home {
            directories.push(home);
        }
        directories
    }
}
