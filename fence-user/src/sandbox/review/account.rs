//! A run's store, journal and ledger, kept in step.

use std::fs::{self, File};
use std::io;
use std::os::fd::RawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::SystemTime;

use fence_core::policy::Context;
use fence_core::receipt::Waiting;
use fence_wire::warden::Actor;

use super::journal::{Entry, Fact, FileId, Journal};
use super::ledger::Ledger;
use super::statements;
use crate::held::{self, Held, Mode};
use crate::os::resolved_path::location;
use crate::sandbox::plan::watch::FileWatch;

/// The file in the store in which the kernel notes when the jail dies.
const TIME_OF_DEATH: &str = "died";

#[derive(Default)]
pub struct Account {
    /// `None` if there is no state directory to write in.
    pub held: Option<Held>,
    journal: Option<Journal>,
    pub(super) ledger: Ledger,
}

impl Account {
    /// From here on, the next fence command finishes the run's work if no process of the run does.
    pub fn begin(held: Option<Held>) -> io::Result<Self> {
        Ok(Self {
            journal: held.as_ref().map(Journal::create).transpose()?,
            held,
            ledger: Ledger::default(),
        })
    }

    /// The account that a killed keeper left. `None` if its work is finished.
    pub(super) fn resume(held: Held) -> Option<Self> {
        let journal = Journal::open(&held).ok()?;
        journal.lock().ok()?.then(|| Self {
            ledger: Ledger::of(&held),
            journal: Some(journal),
            held: Some(held),
        })
    }

    /// Writes down what is the user's, and where the job may add nothing.
    pub fn note_plan(&mut self, watch: &FileWatch) -> io::Result<()> {
        let mut entries = Vec::new();
        let mut add = |path: &Path, fact| {
            let path = path.into();
            entries.push(Entry { path, fact });
        };
        for (path, is_writable) in watch.exposure.writable_by_path() {
            add(path, Fact::Exposure { is_writable });
        }
        if let Some(search) = &watch.search {
            let protect_git = search.protect_git;
            add(&search.project, Fact::Searched { protect_git });
            for root in &search.roots {
                add(root, Fact::Root(FileId::at(root)));
            }
            for path in search.exempt.iter().chain(&watch.opened) {
                add(path, Fact::Exempt);
            }
            for path in &search.executed {
                add(path, Fact::Executed);
            }
        }
        for path in &watch.reserved {
            add(path, Fact::Reserved);
        }
        for (path, protection) in &watch.paths {
            add(path, Fact::Users(protection.clone(), FileId::at(path)));
        }
        for git_dir in &watch.found.git_dirs {
            if let Some(id) = FileId::at(git_dir) {
                add(git_dir, Fact::GitDir(id));
            }
        }
        for (file, lines) in &watch.found.dotenvs {
            let says = Fact::Says {
                statements: lines.iter().map(|line| statements::id(line)).collect(),
                by: Actor::Outside,
            };
            add(&location(file), says);
        }
        for entry in &entries {
            self.ledger.apply(entry);
        }
        self.journal.iter().try_for_each(|it| it.append(&entries))
    }

    pub(super) fn note(&mut self, path: &Path, fact: Fact) {
        let path = path.into();
        let entry = Entry { path, fact };
        if !self.ledger.knows(&entry) {
            self.ledger.apply(&entry);
            // Ignore an error: only a killed run needs the journal, and it distrusts what is not there.
            let _ = self.journal.as_ref().map(|it| it.append(&[entry]));
        }
    }

    /// The file for the jail's first process to record its death in.
    pub fn new_time_of_death(&self) -> Option<File> {
        let path = self.held.as_ref()?.directory().join(TIME_OF_DEATH);
        let mut options = File::options();
        options.read(true).write(true).create(true).mode(0o600);
        options.open(path).ok()
    }

    pub(super) fn time_of_death(&self) -> Option<SystemTime> {
        let path = self.held.as_ref()?.directory().join(TIME_OF_DEATH);
        fence_sys::time_of_death::read(&File::open(path).ok()?)
    }

    /// The other runs whose work is not finished.
    pub(super) fn others(&self) -> Vec<Ledger> {
        let Some(own) = &self.held else {
            return Vec::new();
        };
        let state = own.directory().ancestors().nth(2);
        let stores = state.into_iter().flat_map(Held::all);
        let others = stores.filter(|held| held.id != own.id);
        others.map(|held| Ledger::of(&held)).collect()
    }

    pub fn descriptors(&self) -> Vec<RawFd> {
        let store = self.held.iter().flat_map(Held::descriptors);
        store
            .chain(self.journal.as_ref().map(Journal::descriptor))
            .collect()
    }

    /// For a run whose job never started. A copy is left to the start, which may have taken it over from
    /// an earlier run.
    pub fn abandon(self) {
        // Ignore errors: a later command tidies up.
        let _ = self.journal.map(Journal::remove);
        if let Some(held) = self.held.filter(|it| it.about.mode == Mode::Workspace) {
            let _ = held.remove();
        }
    }

    /// Notes that nothing is left to undo, and says what waits for review.
    pub fn close(self, context: &Context) -> anyhow::Result<Waiting> {
        let Some(mut held) = self.held else {
            return Ok(Waiting::default());
        };
        if let Some(project) = &self.ledger.project
            && held.about.mode == Mode::Workspace
            && held.about.project != *project
        {
            held.follow_project(project)?;
        }
        self.journal.map_or(Ok(()), Journal::remove)?;
        // It is missing if the job never started.
        let _ = fs::remove_file(held.directory().join(TIME_OF_DEATH));
        held::close(held, context)
    }
}
