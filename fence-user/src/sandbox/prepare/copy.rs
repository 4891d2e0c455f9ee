//! Makes the job's copy of the project, or takes over an earlier run's, and supplies its mounts.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use fence_core::printable::shown;
use fence_core::warning::Warning;
use fence_wire::RunId;
use fence_wire::mount_plan::{Action, Plan};

use super::copy_git;
use super::copy_protected::note_protected;
use crate::git;
use crate::held::{self, About, Entry, Held, Mode, Tree};
use crate::sandbox::copy::{
    self, CopyInUse, Notes, Resumable, Sharing, Substitute, Survey, Surveyor,
};
use crate::sandbox::outside::Overlays;
use crate::sandbox::plan::FilePlan;
use crate::sandbox::plan::copy::{ProjectCopy, TemporaryDirectory};
use crate::sandbox::plan::scrubber::Scrubber;
use crate::sandbox::search::outline::Outline;

/// Which copy a run is to work in.
pub enum Origin {
    New,
    Resumed(Resumable),
}

/// A copy whose mounts are in the plan.
pub struct Provided {
    view: Option<OwnedFd>,
    temporary: Vec<TemporaryDirectory>,
}

/// `None` unless the plan has a copy. Adds its overlay, if it has one, to the detached `mounts`.
pub fn provide(
    plan: &mut FilePlan,
    run: &RunId,
    origin: Origin,
    overlays: Overlays,
    mounts: &mut Vec<OwnedFd>,
) -> Result<Option<(Held, Provided)>> {
    let Some(mut wanted) = plan.copy.take() else {
        return Ok(None);
    };
    let provided = supply(plan, &mut wanted, run, origin, overlays, mounts)?;
    plan.copy = Some(wanted);
    Ok(Some(provided))
}

impl Provided {
    /// Makes the mount points that the finished `plan` needs. Returns what the keeper is to have.
    pub fn finish(self, plan: &Plan) -> Result<CopyInUse> {
        for TemporaryDirectory { path, source } in &self.temporary {
            if let Some(source) = source {
                copy::make_mount_points(plan, path, source)
                    .with_context(|| format!("cannot set up the job's own {}", shown(path)))?;
            }
        }
        Ok(CopyInUse { view: self.view })
    }
}

fn supply(
    plan: &mut FilePlan,
    wanted: &mut ProjectCopy,
    run: &RunId,
    origin: Origin,
    overlays: Overlays,
    mounts: &mut Vec<OwnedFd>,
) -> Result<(Held, Provided)> {
    let project = &plan.inputs.loaded.project;
    let (held, view) = match origin {
        Origin::New => {
            let state = plan.inputs.context.state_dir();
            let state = state.context("there is no state directory")?;
            // Killed runs may have left half a copy, whose room this one needs.
            held::tidy(plan.inputs.context);
            let held = Held::create(&state, run, About::new(project, Mode::Copy))?;
            let view = make(&held, plan, wanted, overlays)?;
            (held, view)
        }
        Origin::Resumed(earlier) => {
            let held = earlier.hand_over(run)?;
            let view = resume(&held, plan, wanted, overlays);
            let view = view.context("cannot open the earlier run's copy")?;
            (held, view)
        }
    };
    match &view {
        Some(view) => {
            plan.requests.supply(project, Action::Attach(mounts.len()));
            mounts.push(view.try_clone()?);
        }
        None => plan
            .requests
            .supply_directory(project, &held.path_of(project)),
    }
    copy_git::supply(&held, plan, wanted)?;
    choose_unmounted(&held, view.as_ref(), wanted)?;
    for (number, directory) in wanted.temporary.directories.iter_mut().enumerate() {
        directory.source = Some(copy::make_temporary(&held, number)?);
    }
    let temporary = wanted.temporary.directories.clone();
    Ok((held, Provided { view, temporary }))
}

/// Returns the overlay, if anything is shared.
fn make(
    held: &Held,
    plan: &mut FilePlan,
    wanted: &ProjectCopy,
    overlays: Overlays,
) -> Result<Option<OwnedFd>> {
    held.begin_filling()?;
    let project = &held.about.project;
    let scrubber = plan.credentials.scrubber.clone();
    let outline = Outline::of(project, scrubber.context());
    let mut withheld = wanted.withheld.clone();
    withhold_tokens(&mut withheld, &outline.bare_repositories(), &scrubber);
    let surveyor = Surveyor::new(
        project,
        &outline.working_trees(),
        &withheld,
        scrubber.global_git(),
        scrubber.context(),
    )?;
    let mut survey = surveyor.survey(&wanted.roots[..1], Sharing::BigIgnoredDirectories)?;
    fill(held, &mut survey)?;

    let mut notes = Notes::default();
    let mut view = None;
    if !survey.shared.is_empty() {
        match notes.share(held, &survey.shared, overlays) {
            Ok(shared) => view = Some(shared),
            Err(error) => {
                plan.warnings.push(Warning::Notice(format!(
                    "the project's ignored directories were copied, which is slow, since no overlay could show them: {error:#}"
                )));
                let mut rest = surveyor.survey(&survey.shared, Sharing::Nothing)?;
                fill(held, &mut rest)?;
                survey.trees.extend(rest.trees);
                survey.substitutes.extend(rest.substitutes);
            }
        }
    }
    plan.warnings.extend(on_unreadable(&survey));

    let finish = || {
        reveal(held, wanted)?;
        held.note_shared_inodes(&outline.inodes_in(&survey.shared))?;
        let substitutes = Vec::from_iter(survey.substitutes.keys().cloned());
        copy_git::copy(held, plan, &survey.trees, &substitutes)?;
        note_protected(held, plan, wanted, &survey)?;
        notes.add_substitutes(substitutes);
        notes.save(held)?;
        Ok(held.end_filling()?)
    };
    copy::explaining_full_disk(held, finish)?;
    Ok(view)
}

/// A bare repository is copied as plain files, but its settings can have a token like any other's.
fn withhold_tokens(
    withheld: &mut BTreeMap<PathBuf, Substitute>,
    repositories: &[PathBuf],
    scrubber: &Scrubber,
) {
    for config in repositories.iter().map(|it| it.join("config")) {
        let original = git::read(&config).unwrap_or_default();
        let left = scrubber.git_config(&config, &original);
        if left != original {
            let text = Substitute::Text(String::from_utf8_lossy(&left).into());
            withheld.entry(config).or_insert(text);
        }
    }
}

fn fill(held: &Held, survey: &mut Survey) -> Result<()> {
    copy::ensure_room(held, survey)?;
    copy::explaining_full_disk(held, || copy::fill(held, survey))
}

/// Copies in what a rule shows of a hidden directory.
fn reveal(held: &Held, wanted: &ProjectCopy) -> Result<()> {
    let mut recorder = held.recorder();
    for path in &wanted.revealed {
        recorder.hold(path, &|it| wanted.withheld.contains_key(it))?;
    }
    Ok(recorder.finish()?)
}

fn resume(
    held: &Held,
    plan: &FilePlan,
    wanted: &ProjectCopy,
    overlays: Overlays,
) -> Result<Option<OwnedFd>> {
    let notes = copy::unsettle(held)?;
    let mut recorder = held.recorder();
    for (path, substitute) in &wanted.withheld {
        let is_in_place = held.files().around(path).is_ok();
        if *substitute == Substitute::MountPoint
            && is_in_place
            && held.files().entry(path)? == Entry::Absent
        {
            substitute.make(path, held, &mut recorder)?;
        }
    }
    for (path, reason) in &wanted.protected {
        recorder.protect(path, reason);
    }
    recorder.finish()?;
    let hidden = Vec::from_iter(wanted.withheld.keys().cloned());
    copy_git::hide(held, plan, &hidden)?;
    notes.share_again(held, overlays)
}

/// A withheld path keeps its mount only if the user's file can be seen there. That is so in a copy that
/// was made under other rules.
fn choose_unmounted(held: &Held, view: Option<&OwnedFd>, wanted: &mut ProjectCopy) -> Result<()> {
    let notes = Notes::read(held)?;
    let substitutes = BTreeSet::from_iter(notes.substitutes());
    let view = view.map(|it| Tree::at(&fence_sys::fd::proc_link(it.as_raw_fd())));
    let view = view.transpose()?;
    let entry = |path: &Path| match (&view, path.strip_prefix(&held.about.project)) {
        (Some(view), Ok(inside)) => view.entry(&Path::new("/").join(inside)),
        _ => held.files().entry(path),
    };
    for (path, substitute) in &wanted.withheld {
        let is_absent = || entry(path).is_ok_and(|it| it == Entry::Absent);
        if *substitute != Substitute::MountPoint && substitutes.contains(path.as_path())
            || is_absent()
        {
            wanted.unmounted.insert(path.clone());
        }
    }
    Ok(())
}

fn on_unreadable(survey: &Survey) -> Option<Warning> {
    let substitutes = survey.substitutes.iter();
    let unreadable = substitutes.filter(|(_, it)| **it == Substitute::Unreadable);
    let unreadable: Vec<&PathBuf> = unreadable.map(|(path, _)| path).collect();
    let (first, others) = unreadable.split_first()?;
    let others = match others.len() {
        0 => String::new(),
        count => format!(" and {count} more"),
    };
    Some(Warning::Notice(format!(
        "empty in the copy, since you may not read them: {}{others}",
        shown(first)
    )))
}
