//! Makes the missing files and directories that a plan mounts on.

use std::fs::File;

use anyhow::{Context, Result};
use fence_core::printable::shown;
use fence_core::warning::Warning;

use crate::os::owner::create_dir_all;
use crate::sandbox::plan::FilePlan;
use crate::sandbox::plan::mount_points::{MadeFor, MountPoint, cannot_make_write_path};
use crate::sandbox::plan::own_files::ensure_job_cannot_make;
use crate::sandbox::plan::requests::MountRequest;

/// The planner has foreseen the usual failures. What is left here is the like of a full disk.
pub fn make(plan: &mut FilePlan) -> Result<()> {
    let mount_points = std::mem::take(&mut plan.requests.mount_points);
    for point in mount_points.to_make() {
        make_one(point, plan)?;
    }
    plan.watch.note_made();

    // The jail skips a restriction on a missing path, but it cannot mount another directory there.
    for directory in &plan.private.scratch {
        if !directory.is_dir() {
            plan.requests.remove(directory, &MountRequest::Scratch);
        }
    }
    let home = &mut plan.private.home;
    home.withdraw(&mut plan.requests, |directory| !directory.is_dir());
    Ok(())
}

fn make_one(MountPoint { path, purpose }: &MountPoint, plan: &mut FilePlan) -> Result<()> {
    match purpose {
        MadeFor::OwnDirectory => {
            if create_dir_all(path).is_err() {
                ensure_job_cannot_make(path)?;
            }
        }
        MadeFor::StepFile => {
            // If it stays missing, no mount covers it, so the keeper must see whether the job made it.
            if File::create_new(path).is_err() && !path.exists() {
                plan.watch.reserved.insert(path.clone());
            }
        }
        MadeFor::WriteRule => plan.warnings.push(Warning::Notice(match create_dir_all(path) {
            Ok(()) => format!(
                "made the directory {} for a `write` rule; if you meant a file, create that instead",
                shown(path)
            ),
            Err(error) => cannot_make_write_path(path, &error),
        })),
        MadeFor::AgentState => {
            create_dir_all(path).with_context(|| format!("cannot make {}", shown(path)))?;
        }
        MadeFor::Optional => {
            // Ignore an error: the run goes on without what needed the directory.
            let _ = create_dir_all(path);
        }
    }
    Ok(())
}
