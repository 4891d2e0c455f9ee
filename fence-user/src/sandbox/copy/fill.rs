//! Copies what a survey has listed into the run's store.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use fence_core::printable::shown;
use rustix::fs::{self, FileType, Mode};

use super::substitute::Substitute;
use super::survey::{Survey, SurveyedFile, has_vanished};
use crate::held::{Entry, Held, Record};
use crate::os::parallel;

/// How many files a thread takes at a time.
const BATCH: usize = 128;

/// Adds the files that turn out to be unreadable to the survey's substitutes. The user may be at work
/// meanwhile, so what has vanished is left out.
pub fn fill(held: &Held, survey: &mut Survey) -> Result<()> {
    let mut recorder = held.recorder();
    for directory in &survey.directories {
        unless_vanished(directory, recorder.copy_entry(directory))?;
    }
    for stub in std::mem::take(&mut survey.shared) {
        if let Some(Entry::Directory { .. }) = unless_vanished(&stub, recorder.copy_entry(&stub))? {
            recorder.record(&stub, Record::Shared);
            survey.shared.push(stub);
        }
    }
    for pipe in &survey.pipes {
        unless_vanished(pipe, make_pipe(held, pipe))?;
    }
    recorder.finish()?;

    let batches = Vec::from_iter(survey.files.chunks(BATCH));
    let outcomes = parallel::map(&batches, 1, |files| Some(copy_files(held, files)));
    for unreadable in outcomes.into_iter().flatten() {
        let substitutes = unreadable?
            .into_iter()
            .map(|it| (it, Substitute::Unreadable));
        survey.substitutes.extend(substitutes);
    }

    let mut recorder = held.recorder();
    for (path, substitute) in &survey.substitutes {
        unless_vanished(path, substitute.make(path, held, &mut recorder))?;
    }
    Ok(recorder.finish()?)
}

/// Returns those that the user may not read.
fn copy_files(held: &Held, files: &[SurveyedFile]) -> Result<Vec<PathBuf>> {
    let mut recorder = held.recorder();
    let mut unreadable = Vec::new();
    for SurveyedFile { path, .. } in files {
        match recorder.copy_entry(path) {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                unreadable.push(path.clone());
            }
            copied => drop(unless_vanished(path, copied)?),
        }
    }
    recorder.finish()?;
    Ok(unreadable)
}

/// The job's pipe has the name of the user's, and no connection to it.
fn make_pipe(held: &Held, path: &Path) -> io::Result<()> {
    let (parent, name) = held.files().around(path)?;
    let mode = Mode::from_raw_mode(fs::lstat(path)?.st_mode & 0o777);
    Ok(fs::mknodat(parent, name, FileType::Fifo, mode, 0)?)
}

fn unless_vanished<T>(path: &Path, result: io::Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if has_vanished(&error) => Ok(None),
        result => result
            .map(Some)
            .with_context(|| format!("cannot copy {}", shown(path))),
    }
}
