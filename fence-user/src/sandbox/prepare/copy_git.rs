//! Has the project's git directories copied without what the job must not read, and mounts those that
//! are outside the project.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use fence_wire::mount_plan::Action;

use crate::held::Held;
use crate::held::git::{self, OBJECTS_IN_JAIL, Screen};
use crate::sandbox::plan::FilePlan;
use crate::sandbox::plan::copy::{ProjectCopy, request_copy, withdraw_copy};

pub fn copy(
    held: &Held,
    plan: &FilePlan,
    trees: &[PathBuf],
    substitutes: &[PathBuf],
) -> Result<()> {
    with_screen(plan, substitutes, |screen| {
        git::copy_repositories(held, trees, screen).map(drop)
    })
}

/// For a copy that an earlier run has made, perhaps under other rules.
pub fn hide(held: &Held, plan: &FilePlan, withheld: &[PathBuf]) -> Result<()> {
    let mut in_trees = withheld.to_vec();
    in_trees.retain(|path| !path.iter().any(|name| name == ".git"));
    with_screen(plan, &in_trees, |screen| git::hide(held, screen))
}

pub fn supply(held: &Held, plan: &mut FilePlan, wanted: &mut ProjectCopy) -> Result<()> {
    let copied = git::mounts_of(held)?;
    for planned in wanted.roots.split_off(1) {
        withdraw_copy(&mut plan.requests, &planned);
    }
    for directory in copied.outside {
        request_copy(&mut plan.requests, &directory);
        let source = held.path_of(&directory);
        plan.requests.supply_directory(&directory, &source);
        wanted.roots.push(directory);
    }
    if let Some(objects) = copied.objects {
        let action = Action::Bind {
            source: objects.into(),
            read_only: true,
        };
        plan.requests.provide(OBJECTS_IN_JAIL, action);
    }
    Ok(())
}

fn with_screen(
    plan: &FilePlan,
    hidden: &[PathBuf],
    work: impl FnOnce(&Screen) -> Result<()>,
) -> Result<()> {
    let scrubber = &plan.credentials.scrubber;
    let substitutes = BTreeSet::from_iter(hidden.iter().map(PathBuf::as_path));
    work(&Screen {
        hidden,
        is_hidden: &|path: &Path| {
            plan.requests.is_hidden_by_policy(path)
                || path.ancestors().any(|above| substitutes.contains(above))
        },
        config: &|file, text| scrubber.git_config(file, text),
        log: &|file, text| scrubber.git_log(file, text),
    })
}
