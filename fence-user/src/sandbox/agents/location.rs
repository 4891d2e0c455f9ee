//! A path as the lists in `policies/state` write it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use fence_core::policy::Context;
use serde::Deserialize;

use crate::os::resolved_path::ResolvedPath;

/// A path that is absolute or starts with `~`, `.` or a variable. The first one whose variable is set counts.
#[derive(Clone, Default, Deserialize)]
pub struct Location(Vec<String>);

impl Location {
    /// As the user's programs spell it.
    pub fn spelled(&self, context: &Context) -> Option<PathBuf> {
        self.0.iter().find_map(|written| {
            let written = written.replace("{uid}", &context.uid.to_string());
            let (start, rest) = written.split_once('/').unwrap_or((&written, ""));
            let start = match start {
                "" => Path::new("/"),
                "." => &context.cwd,
                "~" => context.home.as_deref()?,
                _ => Path::new(context.variable(start.strip_prefix('$')?)?),
            };
            let path: PathBuf = start.iter().chain(Path::new(rest)).collect();
            path.is_absolute().then_some(path)
        })
    }

    /// With no symlink in it. It need not exist.
    pub fn resolve(&self, context: &Context) -> Option<PathBuf> {
        Some(ResolvedPath::of(&self.spelled(context)?).end)
    }

    /// One path for each directory from the current one up to `project`, without repeats.
    pub fn resolve_up_to(&self, project: &Path, context: &Context) -> BTreeSet<PathBuf> {
        let inside = context
            .cwd
            .ancestors()
            .take_while(|above| above.starts_with(project));
        let at = |cwd: &Path| Context {
            cwd: cwd.into(),
            ..context.clone()
        };
        inside
            .chain([project])
            .filter_map(|cwd| self.resolve(&at(cwd)))
            .collect()
    }

    /// Like [`Self::resolve`], but `None` for a symlink: in `/tmp`, anyone may have put one there.
    pub fn resolve_unless_link(&self, context: &Context) -> Option<PathBuf> {
        self.resolve(context)
            .filter(|_| self.spelled(context).is_some_and(|path| !path.is_symlink()))
    }
}
