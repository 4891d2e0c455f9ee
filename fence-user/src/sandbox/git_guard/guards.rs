//! All that one run does to the user's repositories, and the notes by which the next fence command can
//! finish that after a kill.
//!
//! The notes are `guard/notes.json` in the run's store. They are written before the first edit.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::fd::RawFd;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result};
use fence_core::printable::{printable, shown};
use fence_core::receipt::limits::{self, Overwritten};
use fence_core::warning::Warning;
use fence_wire::RunId;
use fence_wire::warden::{Actor, Change, Cover, Event, Request, Watch};
use serde::{Deserialize, Serialize};

use super::guard::{Guard, Means, make_placeholder};
use super::logs::OwnLogs;
use super::relocation::{CONFIG, REPLACED};
use super::steering::{Steering, TODO, When};
use crate::git::{GUARD_DIRECTORY, HEADS, Key, Settings};
use crate::git_index::PrivateIndex;
use crate::held::Held;
use crate::os::directory::Directory;
use crate::os::path_map;
use crate::sandbox::plan::repositories::{GuardedRepository, Repositories};
use crate::sandbox::plan::scrubber::Scrubber;

/// In the run's store.
const DIRECTORY: &str = "guard";
const NOTES: &str = "notes.json";
/// How many of the held settings are named.
const MAX_NAMED: usize = 10;

pub struct Guards {
    notes: Notes,
    /// As they were last written.
    saved: Vec<u8>,
    run: RunId,
    /// Where the run's store is, if it has one.
    state_dir: Option<PathBuf>,
    scrubber: Option<Scrubber>,
    /// Whether the warden has missed events.
    is_blind: bool,
    problems: Vec<String>,
}

#[derive(Default, Serialize, Deserialize)]
struct Notes {
    guards: Vec<Guard>,
    steering: Steering,
    logs: Vec<OwnLogs>,
    /// The git directories in which the job's git can have private indexes.
    with_hidden_files: Vec<std::ffi::OsString>,
}

/// Finishes what a killed run left in the user's repositories. `died` is when its job did, and `unread` are
/// the events that its keeper did not get.
pub fn recover(held: &Held, died: SystemTime, unread: &[Event]) -> Vec<Warning> {
    let text = fs::read(held.directory().join(DIRECTORY).join(NOTES)).unwrap_or_default();
    let Ok(notes) = serde_json::from_slice::<Notes>(&text) else {
        return Vec::new();
    };
    let mut guards = Guards::with(notes, &held.id, Some(held), None);
    for event in unread {
        guards.saw(event);
    }
    // If one is gone, there is nothing to put back.
    guards
        .notes
        .guards
        .retain_mut(|guard| guard.enter().is_ok());
    guards.end(Some(died))
}

impl Guards {
    /// Notes how the repositories are now, and changes nothing in them.
    pub fn new(
        plan: &Repositories,
        run: &RunId,
        held: Option<&Held>,
        scrubber: &Scrubber,
    ) -> Result<Self> {
        let mut notes = Notes::default();
        for repository in &plan.guarded {
            notes.guards.push(Guard::new(repository));
            notes.steering.add_repository(&repository.git_dir);
        }
        notes.with_hidden_files = plan
            .trees
            .iter()
            .map(|it| it.git_dir.clone().into())
            .collect();
        let mut guards = Self::with(notes, run, held, Some(scrubber.clone()));
        guards.save(held)?;
        Ok(guards)
    }

    fn with(notes: Notes, run: &RunId, held: Option<&Held>, scrubber: Option<Scrubber>) -> Self {
        let state_dir = held.and_then(|held| held.directory().ancestors().nth(2));
        Self {
            notes,
            saved: Vec::new(),
            run: run.clone(),
            state_dir: state_dir.map(PathBuf::from),
            scrubber,
            is_blind: false,
            problems: Vec::new(),
        }
    }

    /// Moves the configuration of the plan's repository `number` aside, and makes its placeholders.
    pub fn relocate(&mut self, number: usize, repository: &GuardedRepository) -> Result<()> {
        self.notes.guards[number].enter()?.relocate()?;
        for (git_dir, placeholder) in &repository.placeholders {
            make_placeholder(git_dir, *placeholder)?;
        }
        Ok(())
    }

    /// Returns the directory with the job's copy of that configuration.
    pub fn copy_config(&mut self, number: usize, scrubber: &Scrubber) -> Result<PathBuf> {
        self.notes.guards[number].copy_config(self.run.to_string(), scrubber)
    }

    /// Returns the job's version of the directory `real`.
    pub fn copy_logs(&mut self, real: &Path, held: &Held, scrubber: &Scrubber) -> Result<PathBuf> {
        let store = Self::scratch(held, &format!("logs-{}", self.notes.logs.len()))?;
        let logs = OwnLogs::new(real.into(), store)?;
        logs.refresh(scrubber)?;
        let job = logs.job();
        self.notes.logs.push(logs);
        Ok(job)
    }

    /// A directory in the store that lasts as long as the run.
    pub fn scratch(held: &Held, name: &str) -> io::Result<PathBuf> {
        let path = held.directory().join(DIRECTORY).join(name);
        fs::create_dir_all(&path).map(|()| path)
    }

    pub fn save(&mut self, held: Option<&Held>) -> Result<()> {
        let Some(held) = held.filter(|_| !self.is_empty()) else {
            return Ok(());
        };
        let text = serde_json::to_vec(&self.notes)?;
        if text != self.saved {
            let directory = Directory::open(held.directory())?.subdirectory(DIRECTORY);
            directory
                .and_then(|it| it.replace(NOTES, &text))
                .with_context(|| {
                    format!(
                        "cannot write to {}; free some space there",
                        shown(held.directory())
                    )
                })?;
            self.saved = text;
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        let notes = &self.notes;
        notes.guards.is_empty() && notes.logs.is_empty() && notes.with_hidden_files.is_empty()
    }

    /// The locks that the keeper must go on holding.
    pub fn descriptors(&self) -> Vec<RawFd> {
        self.notes
            .guards
            .iter()
            .filter_map(Guard::descriptor)
            .collect()
    }

    /// Leaves the clean-up to a forked process, which has the locks too.
    pub fn disown(mut self) {
        self.notes.guards.iter_mut().for_each(Guard::disown);
    }

    /// Adds the events that [`Self::saw`] needs to a request for the warden.
    pub fn ask(&self, request: &mut Request) {
        request.watches.extend(self.watches_in("/".as_ref()));
        request.trees.push(HEADS.into());
        request.names.push(TODO.into());
        request
            .names
            .push(Path::new(GUARD_DIRECTORY).join(REPLACED).into());
    }

    /// What must be watched in `directory`. A watch does not follow a rename.
    pub fn watches_in(&self, directory: &Path) -> Vec<Watch> {
        let mut watches = Vec::new();
        let mut watch = |path: &Path, cover| {
            if path.starts_with(directory) {
                let path = path.into();
                watches.push(Watch { path, cover });
            }
        };
        for guard in &self.notes.guards {
            watch(&guard.git_dir.join(CONFIG), Some(Cover::ReadOnly));
        }
        for path in self.notes.steering.paths() {
            watch(path, None);
        }
        watches
    }

    /// Returns whether the event calls for [`Self::sync`].
    pub fn saw(&mut self, event: &Event) -> bool {
        if let (Change::Moved { from }, Actor::Outside) = (&event.change, event.by) {
            return self.moved(from.as_ref(), event.path.as_ref());
        }
        let mut is_news = false;
        for guard in &mut self.notes.guards {
            is_news |= guard.saw(event);
        }
        if matches!(event.change, Change::Made | Change::Written) {
            is_news |= self.notes.steering.saw(event.path.as_ref(), event.by);
        }
        is_news
    }

    /// Returns whether the directory has a repository in it.
    fn moved(&mut self, from: &Path, to: &Path) -> bool {
        let notes = &mut self.notes;
        let git_dirs = notes.guards.iter().map(|guard| &*guard.git_dir);
        let mut git_dirs = git_dirs.chain(notes.with_hidden_files.iter().map(Path::new));
        if !git_dirs.any(|git_dir| git_dir.starts_with(from)) {
            return false;
        }
        for guard in &mut notes.guards {
            guard.moved(from, to);
        }
        notes.steering.moved(from, to);
        for logs in &mut notes.logs {
            logs.real = path_map::moved(&logs.real, from, to);
        }
        for git_dir in &mut notes.with_hidden_files {
            *git_dir = path_map::moved(git_dir.as_ref(), from, to).into();
        }
        true
    }

    /// Call it when the warden has missed events.
    pub fn lost(&mut self) {
        self.is_blind = true;
    }

    /// The files whose changes call for [`Self::sync`].
    pub fn watched(&self) -> Vec<PathBuf> {
        let configs = self.notes.guards.iter().flat_map(Guard::watched);
        let logs = self.notes.logs.iter().flat_map(OwnLogs::watched);
        configs.chain(logs).collect()
    }

    /// Keeps the job's versions in step with the user's. A failure is left for the end of the run to
    /// report, since a file may be half written.
    pub fn sync(&mut self) {
        let held = self.held();
        if self.is_blind {
            for guard in &mut self.notes.guards {
                guard.stop_expecting(None);
            }
        }
        let _ = self.sync_all(When::DuringTheRun, held.as_ref());
        let _ = self.save(held.as_ref());
    }

    /// Whether [`Self::confirm`] has anything to do.
    pub fn has_unconfirmed(&self) -> bool {
        self.notes.guards.iter().any(Guard::has_unconfirmed)
    }

    /// Trusts what the last [`Self::sync`] read. Call it when all earlier events have been seen.
    pub fn confirm(&mut self) {
        self.notes.guards.iter_mut().for_each(Guard::confirm);
        let _ = self.save(self.held().as_ref());
    }

    /// Returns a line for each failure.
    fn sync_all(&mut self, when: When, held: Option<&Held>) -> Vec<String> {
        let no_settings = Settings::default();
        let scrubber = self.scrubber.as_ref();
        let means = Means {
            scrubber,
            global: scrubber.map_or(&no_settings, |it| &it.global_git().settings),
            held,
        };
        let mut failures = Vec::new();
        for guard in &mut self.notes.guards {
            if let Err(error) = guard.sync(means)
                && guard.has_copy()
            {
                let config = shown(&guard.git_dir.join(CONFIG));
                failures.push(format!(
                    "the job's last changes to {config} were not kept: {error:#}"
                ));
            }
        }
        for logs in &self.notes.logs {
            let refresh = || scrubber.map_or(Ok(()), |it| logs.refresh(it));
            if let Err(error) = logs.pass_on().and_then(|()| refresh()) {
                failures.push(format!(
                    "cannot add the job's entries to {}: {error}",
                    shown(&logs.real)
                ));
            }
        }
        for (path, outcome) in self.notes.steering.settle(when, held) {
            let path = shown(&path);
            let line = match outcome {
                Ok(()) => {
                    format!("the job's change to {path} is held, since your git would obey it")
                }
                Err(error) => {
                    format!("the job changed {path}, which your git obeys, so check it: {error}")
                }
            };
            if !self.problems.contains(&line) {
                self.problems.push(line);
            }
        }
        failures
    }

    /// Call it once the job is gone, and its last event has been seen.
    pub fn finish(self) -> Vec<Warning> {
        self.end(None)
    }

    fn end(mut self, died: Option<SystemTime>) -> Vec<Warning> {
        let held = self.held();
        for guard in &mut self.notes.guards {
            guard.stop_expecting(died);
        }
        let mut lines = self.sync_all(When::AtTheEnd(died), held.as_ref());
        lines.append(&mut self.problems);
        for git_dir in &self.notes.with_hidden_files {
            if let Err(error) = PrivateIndex::finish_abandoned(git_dir.as_ref()) {
                lines.push(format!(
                    "what the job last staged is not in your index: {error:#}"
                ));
            }
        }
        let mut warnings = Vec::new();
        let run = self.run.to_string();
        for guard in &mut self.notes.guards {
            let config = guard.git_dir.join(CONFIG);
            if guard.job_wrote_real_config {
                let incident = limits::protected_written(shown(&config), Overwritten::Undone);
                warnings.push(Warning::Problem(incident.text.clone()));
                warnings.push(Warning::Limit(incident));
            }
            if !guard.held_keys.is_empty() {
                lines.push(not_passed_on(&config, &guard.held_keys, held.as_ref()));
            }
            if let Err(error) = guard.release(&run) {
                lines.push(format!(
                    "{} stays a symlink into the directory beside it, which git follows, so keep both; the next run puts the file back: {error:#}",
                    shown(&config)
                ));
            }
        }
        if let Some(held) = &held
            && let Err(error) =
                Directory::open(held.directory()).and_then(|it| it.remove(DIRECTORY))
            && error.kind() != ErrorKind::NotFound
        {
            lines.push(format!("cannot tidy {}: {error}", shown(held.directory())));
        }
        let problem = |line: &String| Warning::Problem(printable(line).to_string());
        warnings.extend(lines.iter().map(problem));
        warnings
    }

    fn held(&self) -> Option<Held> {
        Held::open(self.state_dir.as_ref()?, &self.run)
            .ok()
            .flatten()
    }
}

/// Puts everything back if the run fails before it starts.
impl Drop for Guards {
    fn drop(&mut self) {
        for guard in &mut self.notes.guards {
            let _ = guard.release(&self.run.to_string());
        }
    }
}

fn not_passed_on(config: &Path, keys: &[Key], held: Option<&Held>) -> String {
    let mut names = Vec::from_iter(keys.iter().take(MAX_NAMED).map(Key::to_string));
    if keys.len() > MAX_NAMED {
        names.push(format!("and {} more", keys.len() - MAX_NAMED));
    }
    let advice = match held {
        Some(held) => format!("To see them: fence diff {}", held.id),
        None => "To keep one, set it outside the fence".into(),
    };
    format!(
        "these git settings applied only to the job, and {} does not have them: {}. {advice}",
        shown(config),
        names.join(", ")
    )
}
