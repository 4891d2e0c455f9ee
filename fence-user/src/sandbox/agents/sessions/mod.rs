//! Gives the job this project's sessions, and no others.
//!
//! The job works on copies in its shadow. They are brought in step with the user's before the run and
//! after it. Only regular files pass, and nothing of the user's is ever removed.
//!
//! The supervisor does that before the run and the keeper after it, both as the user, outside the fence.

mod claude_code;
mod files;
mod layout;
mod project;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use fence_core::printable::{printable, shown};
use serde::{Deserialize, Serialize};

use self::files::{Stamp, Tree};
pub use self::layout::Layout;
pub use self::project::Project;
use crate::os::directory::Directory;

/// Each file as it was when both sides last had the same, by its path in the directory of sessions.
type Ledger = BTreeMap<PathBuf, InStep>;

#[derive(Clone, Copy, Serialize, Deserialize)]
struct InStep {
    users: Stamp,
    jobs: Stamp,
}

const LEDGER: &str = "ledger.json";
const CONFLICTS: &str = "conflicts";

/// One directory of sessions.
pub struct Sessions {
    pub layout: Layout,
    pub project: Project,
    pub user: PathBuf,
    pub job: PathBuf,
    /// Holds the ledger. The job does not see it.
    pub records: PathBuf,
    /// Paths that the policy hides from the job, or keeps it from changing.
    pub hidden: Vec<PathBuf>,
    pub read_only: Vec<PathBuf>,
}

/// The state of one [`Sessions::sync`].
struct Pass<'a> {
    sessions: &'a Sessions,
    user: Tree,
    job: Tree,
    records: Tree,
    ledger: Ledger,
    lines: Vec<String>,
}

impl Sessions {
    /// Returns lines for the user.
    pub fn sync(&self) -> Vec<String> {
        let mut lines = self.copy_changes();
        let user = Tree::at(&self.user);
        let job = Tree::at(&self.job);
        for entry in self.layout.entries(&job, &self.project) {
            if self.layout.is_current(&entry, &self.project) && !self.owns(&entry, &user, &job) {
                lines.push(format!(
                    "{} is also another directory's, so this project's fenced runs have sessions and memory of their own",
                    shown(&self.user.join(entry))
                ));
            }
        }
        lines
    }

    fn copy_changes(&self) -> Vec<String> {
        self.try_copy_changes().unwrap_or_else(|error| {
            let error = printable(&format!("{error:#}")).to_string();
            vec![format!(
                "cannot bring the job's sessions in step with {}: {error}",
                shown(&self.user)
            )]
        })
    }

    fn try_copy_changes(&self) -> Result<Vec<String>> {
        // Runs in one project share the copies.
        let records = Directory::open(&self.records)?;
        records.file().lock()?;
        let saved = records.read(LEDGER).unwrap_or_default();
        let mut pass = Pass {
            sessions: self,
            user: Tree::at(&self.user),
            job: Tree::at(&self.job),
            records: Tree::at(&self.records),
            ledger: serde_json::from_slice(&saved).unwrap_or_default(),
            lines: Vec::new(),
        };
        let mut entries = BTreeSet::from_iter(self.layout.entries(&pass.user, &self.project));
        entries.extend(self.layout.entries(&pass.job, &self.project));
        for entry in &entries {
            if let Err(error) = pass.sync_entry(entry) {
                pass.lines.push(format!(
                    "cannot copy the session {}: {}; the job's version is in {}",
                    shown(&self.user.join(entry)),
                    printable(&format!("{error:#}")),
                    shown(&self.job)
                ));
            }
        }
        let ledger = serde_json::to_vec(&pass.ledger)?;
        if ledger != saved {
            records
                .replace(LEDGER, &ledger)
                .context("cannot save the ledger")?;
        }
        Ok(pass.lines)
    }

    /// Where the user has the entry, the job has no say in whose it is.
    fn owns(&self, entry: &Path, user: &Tree, job: &Tree) -> bool {
        let judged = if user.has(entry) { user } else { job };
        self.layout.belongs(judged, entry, &self.project)
    }
}

impl Pass<'_> {
    /// An entry is a file or directory that belongs to one project as a whole.
    fn sync_entry(&mut self, entry: &Path) -> Result<()> {
        if !self.sessions.owns(entry, &self.user, &self.job) {
            return Ok(());
        }
        let users = self.user.files(entry);
        let jobs = self.job.files(entry);
        for path in BTreeSet::from_iter(users.keys().chain(jobs.keys())) {
            self.sync_file(path, users.get(path).copied(), jobs.get(path).copied())?;
        }
        Ok(())
    }

    fn sync_file(&mut self, path: &Path, users: Option<Stamp>, jobs: Option<Stamp>) -> Result<()> {
        let real = self.sessions.user.join(path);
        let is_under = |list: &[PathBuf]| list.iter().any(|above| real.starts_with(above));
        if is_under(&self.sessions.hidden) {
            self.ledger.remove(path);
            return self.job.remove(path);
        }
        let last = self.ledger.get(path).copied();
        let job_wrote = jobs.is_some() && jobs != last.map(|it| it.jobs) && jobs != users;
        let user_wrote = users.is_some() && users != last.map(|it| it.users);
        if job_wrote && user_wrote {
            let saved = Path::new(CONFLICTS).join(path);
            self.job.copy(path, &self.records, &saved, |_| true)?;
            self.lines.push(format!(
                "{} changed both inside the fence and outside; the job's version is {}",
                shown(&real),
                shown(&self.sessions.records.join(saved))
            ));
        }
        if user_wrote {
            if let Some(copied) = self.user.copy(path, &self.job, path, |_| true)? {
                let stamps = InStep {
                    users: copied.original,
                    jobs: copied.copy,
                };
                self.ledger.insert(path.into(), stamps);
            }
        } else if job_wrote && !is_under(&self.sessions.read_only) {
            self.hand_back(path)?;
        } else if users.is_none() && !job_wrote {
            // The user has removed it.
            self.ledger.remove(path);
            self.job.remove(path)?;
        }
        Ok(())
    }

    fn hand_back(&mut self, path: &Path) -> Result<()> {
        let Sessions {
            layout, project, ..
        } = self.sessions;
        let is_acceptable = |copy: &_| layout.may_hand_back(path, copy, project);
        if let Some(copied) = self.job.copy(path, &self.user, path, is_acceptable)? {
            let stamps = InStep {
                users: copied.copy,
                jobs: copied.original,
            };
            self.ledger.insert(path.into(), stamps);
        }
        Ok(())
    }
}
