//! The jail of `--preflight-only` and `fence doctor`, for which nothing is made.
//!
//! No command of the user's runs in it. It has each mount of a real run, except that a path which a
//! run would make is left out, and the user's own directory stands in, read-only, for the job's
//! version of it.

use std::io::ErrorKind;
use std::path::Path;

use anyhow::Result;
use fence_wire::mount_plan::Action;

use super::file_plan::FilePlan;
use super::layout::{self, Layout, Made};
use super::steps;
use super::watch::FileWatch;

pub struct Trial {
    pub layout: Layout,
    /// Every rule that a real run would enforce, one to a line.
    pub description: String,
}

pub fn for_trial(plan: FilePlan) -> Result<Trial> {
    let nothing = Made {
        mounts: Vec::new(),
        copier: &mut |holding| Some(holding.path.into()),
    };
    let (mut layout, watch) = layout::complete(plan, nothing)?;
    let description = describe(&layout, &watch);
    let steps = &mut layout.plan.steps;
    steps.retain(|(path, action)| has_mount_point(path.as_ref(), action));
    for (path, action) in steps {
        if steps::stands_for_copy(path.as_ref(), action) {
            *action = Action::ReadOnly;
        }
    }
    Ok(Trial {
        layout,
        description,
    })
}

fn describe(layout: &Layout, watch: &FileWatch) -> String {
    let mount_points = &layout.requests.mount_points;
    let mut text = steps::describe(&layout.requests);
    for point in mount_points.to_make() {
        text += &format!("create    {}\n", point.path.display());
    }
    for path in &layout.files.hide {
        if !mount_points.resolve(path).exists {
            text += &format!("missing   {}\n", path.display());
        }
    }
    text += &watch.describe(mount_points);
    for warning in &layout.warnings {
        text += &format!("note      {warning}\n");
    }
    text
}

fn has_mount_point(path: &Path, action: &Action) -> bool {
    match path.symlink_metadata() {
        Ok(file) => file.is_dir() || *action != Action::Private,
        // Any other error would stop a real run too, so the jail is left to report it.
        Err(error) => !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory),
    }
}
