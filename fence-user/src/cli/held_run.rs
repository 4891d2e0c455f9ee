//! The RUN and PATH arguments of `fence diff`, `apply` and `discard`.

use std::fs::File;
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail, ensure};
use fence_core::policy::{Context, Project};
use fence_core::printable::shown;
use fence_wire::RunId;

use super::live_run::ensure_outside;
use crate::held::{Held, Review, Selection};
use crate::os::resolved_path::location;
use crate::os::streams::warn;
use crate::policy_files::current_context;
use crate::report::StoredRuns;
use crate::run_id;
use crate::session::settle_copy;

/// How long a keeper may take to close the store, once its supervisor has gone.
const CLOSING_TIME: Duration = Duration::from_secs(30);

pub struct HeldRun {
    pub id: RunId,
    pub context: Context,
    pub runs: StoredRuns,
    state_dir: PathBuf,
    /// The project that the user is in.
    project: PathBuf,
}

impl HeldRun {
    /// With nothing typed, the last run of the current project.
    pub fn find(typed: Option<&str>) -> Result<Self> {
        ensure_outside("a fenced job cannot review what a run holds")?;
        let context = current_context()?;
        let state_dir = context
            .state_dir()
            .context("there is no home directory to find runs in; set HOME or XDG_STATE_HOME")?;
        let runs = StoredRuns::of(&state_dir);
        let project = Project::around(&context.cwd, &context).root;
        let id = match typed {
            Some(typed) => named(typed, &runs, &state_dir)?,
            None => {
                let id = last_of(&project, &runs, &state_dir)?;
                warn(&format!("run {id}, the last of this project"));
                id
            }
        };
        Ok(Self {
            id,
            context,
            runs,
            state_dir,
            project,
        })
    }

    /// `None` if the run holds nothing. Fails if it was discarded.
    pub fn open(&self) -> Result<Option<Held>> {
        let id = &self.id;
        let deadline = Instant::now() + CLOSING_TIME;
        loop {
            let Some(held) = Held::open(&self.state_dir, id)? else {
                ensure!(!self.runs.was_discarded(id), "run {id} was discarded");
                let mut all = Held::all(&self.state_dir);
                if let Some(Held { id: later, .. }) = all.find(|it| it.about.resumes.contains(id)) {
                    bail!("run {later} resumed run {id}, and holds the work of both");
                }
                return Ok(None);
            };
            let is_closing = held.is_live() && self.runs.has_ended_or_died(id);
            if !is_closing || Instant::now() > deadline {
                return Ok(Some(held));
            }
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    /// Like [`Self::open`], with the store's lock. Fails while the run goes on.
    pub fn open_to_change(&self) -> Result<Option<(Held, File)>> {
        let id = &self.id;
        let held = self.open()?;
        let lock = held.as_ref().map(Held::lock).transpose()?;
        let is_live = held.as_ref().map_or_else(
            || self.runs.is_live(id) && !self.runs.has_ended_or_died(id),
            Held::is_live,
        );
        ensure!(
            !is_live,
            "run {id} is still going on: let it end, or stop it, first; `fence diff {id}` works meanwhile"
        );
        if let Some(held) = held.as_ref().filter(|held| held.has_journal()) {
            bail!(
                "run {id} was killed, and fence has yet to finish looking after its files: run this again in {}",
                shown(&held.about.project)
            );
        }
        Ok(held.zip(lock))
    }

    /// Like [`Self::open_to_change`], for a command that needs all of the job's work.
    pub fn open_to_apply(&self) -> Result<Option<(Held, File)>> {
        let opened = self.open_to_change()?;
        if let Some((held, _)) = &opened {
            settle_copy(held)?;
        }
        Ok(opened)
    }

    /// Fails for a path that the run does not know, which is probably mistyped.
    pub fn review<'a>(&'a self, held: &'a Held, typed: &[PathBuf]) -> Result<Review<'a>> {
        let project = &held.about.project;
        let cwd = &self.context.cwd;
        let start = if cwd.starts_with(project) {
            cwd
        } else {
            project
        };
        let paths = typed.iter().map(|path| absolute(path, start, project));
        let review = Review::open(held, Selection(paths.collect()), &self.context)?;
        for path in &review.selection.0 {
            ensure!(
                review.knows(path) || path.symlink_metadata().is_ok(),
                "run {id} holds nothing at {}; `fence diff {id} --stat` lists what it holds",
                shown(path),
                id = self.id,
            );
        }
        Ok(review)
    }

    /// Says so, and names the project's runs that do hold something.
    pub fn say_that_nothing_is_held(&self) {
        warn(&format!("run {} holds no change", self.id));
        let others = Held::all(&self.state_dir)
            .filter(|it| it.about.project == self.project && it.id != self.id && !it.is_live());
        for Held { id, .. } in others {
            warn(&format!("run {id} waits for review: fence diff {id}"));
        }
    }
}

fn named(typed: &str, runs: &StoredRuns, state_dir: &Path) -> Result<RunId> {
    // A store is there without a record if the record could not be written.
    let found = match runs.find(typed)? {
        None => run_id::by_prefix(typed, Held::ids(state_dir).into_iter())?,
        found => found,
    };
    found.with_context(|| {
        format!("there is no run {typed:?}: `fence runs` lists the runs, and paths go after `--`")
    })
}

/// Not the last that holds something, or a repeated `fence discard` would drop one run after another.
fn last_of(project: &Path, runs: &StoredRuns, state_dir: &Path) -> Result<RunId> {
    let with_store = Held::all(state_dir).find(|held| held.about.project == project);
    let with_store = with_store.map(|held| held.id);
    let mut later = runs.ids()?.take_while(|id| Some(id) > with_store.as_ref());
    let last = later.find(|id| runs.is_of_project(id, project));
    last.or(with_store.clone()).with_context(|| {
        format!(
            "no run is recorded for the project {}; `fence runs` lists all runs",
            shown(project)
        )
    })
}

/// Within the project no symlink is resolved, since the job's copy may have other links than the user's.
fn absolute(typed: &Path, start: &Path, project: &Path) -> PathBuf {
    let mut path = PathBuf::new();
    for part in start.join(typed).components() {
        match part {
            Component::ParentDir => drop(path.pop()),
            _ => path.push(part),
        }
    }
    if path.starts_with(project) {
        path
    } else {
        location(&path)
    }
}
