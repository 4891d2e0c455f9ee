//! What the planner is told about a run.

use std::path::{Path, PathBuf};

use fence_core::policy::{Context, Loaded};
use fence_core::receipt::Mode;

use crate::net::routes;

pub struct Inputs<'a> {
    pub loaded: &'a Loaded,
    pub context: &'a Context,
    pub mode: Mode,
    /// Whether Landlock blocks the host's pathname Unix sockets. If not, mounts must hide them.
    pub landlock_guards_sockets: bool,
    /// The receipt and events files, if paths were given for them.
    pub records: Vec<PathBuf>,
    pub routes: Option<&'a routes::Setup>,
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
