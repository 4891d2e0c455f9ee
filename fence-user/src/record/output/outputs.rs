//! A run's output files. They are opened early, so that a bad path fails before the job starts.

use std::fs::{self, File};
use std::os::fd::RawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::thread::JoinHandle;

use anyhow::{Context, anyhow, bail};
use fence_core::receipt::{Mode, RunFile};
use fence_wire::RunId;
use fence_wire::jail_paths::JAIL_EVENTS;

use super::events_files::EventsFiles;
use super::journal::Journal;
use super::named::{NamedFile, write_at_end};
use super::receipt_file::{ReceiptFile, Update};
use super::stored::StoredFiles;
use crate::os::line_writer::{LineWriter, spawn_without_signals};
use crate::os::log_opener::LogOpener;
use crate::os::service;

/// What the command line says about the record.
#[derive(Default)]
pub struct OutputOptions {
    pub receipt: Option<PathBuf>,
    pub events: Option<PathBuf>,
    /// Whether to append to the events file instead of truncating it.
    pub append: bool,
    /// Whether to print nothing on standard error.
    pub quiet: bool,
    /// Whether the record has the command lines of other users, so that not everyone may read it.
    pub is_private: bool,
    /// More files that the run rewrites from time to time.
    pub replaced: Vec<PathBuf>,
}

/// Where a run's record goes. Opening starts no thread, so the caller may still fork. The default
/// is nowhere.
#[derive(Default)]
pub struct Outputs {
    stored: Option<StoredFiles>,
    receipt: Option<NamedFile>,
    events: Option<NamedFile>,
    /// The copy of the events that the job sees.
    mirror: Option<File>,
    opener: Rc<LogOpener>,
    /// `None` once the old runs have been pruned.
    prune: Option<Prune>,
    append: bool,
    has_stderr: bool,
    has_journal: bool,
}

/// Removes old runs from the store in this state directory.
type Prune = fn(&Path);

/// What the recorder writes to.
pub struct Writers {
    pub events: EventsFiles,
    /// The `--receipt` file, if there is one, comes first.
    pub receipts: Vec<ReceiptFile>,
    /// `None` in a quiet run.
    pub stderr: Option<LineWriter>,
    /// The thread that prunes old runs meanwhile.
    pub pruning: Option<JoinHandle<()>>,
}

impl Outputs {
    pub fn open(id: &RunId, state_dir: Option<&Path>, to: &OutputOptions) -> anyhow::Result<Self> {
        let mut outputs = Self::default();
        outputs.append = to.append;
        outputs.has_stderr = !to.quiet;
        outputs.has_journal = service::logs_to_journal();
        outputs.open_named(to)?;
        outputs.open_stored(id, state_dir)?;
        Ok(outputs)
    }

    fn open_named(&mut self, to: &OutputOptions) -> anyhow::Result<()> {
        if let Some(path) = &to.receipt {
            self.receipt = Some(NamedFile::open("--receipt", path)?);
        }
        if let Some(path) = &to.events {
            self.events = Some(NamedFile::open("--events", path)?);
        }
        if to.is_private {
            self.named().try_for_each(NamedFile::close_to_others)?;
        }
        let identity = |named: &NamedFile| (named.metadata.dev(), named.metadata.ino());
        if let (Some(receipt), Some(events)) = (&self.receipt, &self.events)
            && (receipt.is_own_file() || events.is_own_file())
            && identity(receipt) == identity(events)
        {
            bail!("--receipt and --events name the same file; give each its own");
        }
        Ok(())
    }

    fn open_stored(&mut self, id: &RunId, state_dir: Option<&Path>) -> anyhow::Result<()> {
        const FIX: &str = "give --receipt FILE or --events FILE, or, without --user, set XDG_STATE_HOME to a writable directory";
        let stored = match state_dir {
            Some(dir) => StoredFiles::create(dir, id)
                .with_context(|| format!("cannot keep the receipt in {} ({FIX})", dir.display())),
            None => Err(anyhow!("no home directory to keep the receipt in; {FIX}")),
        };
        match stored {
            Ok(stored) => self.stored = Some(stored),
            Err(error) if self.named().next().is_none() => return Err(error),
            Err(error) => tracing::debug!("only the named files are kept: {error:#}"),
        }
        Ok(())
    }

    /// The named regular files and FIFOs, by their real paths. The job must not write to them.
    pub fn files(&self) -> Vec<PathBuf> {
        let exposed = self.named().filter(|named| named.needs_protection());
        exposed.map(|named| named.path.clone()).collect()
    }

    /// The caller's descriptors that were named as `/dev/fd/N` or `/dev/stderr`. A job that
    /// inherits one can write into its own record.
    pub fn inherited(&self) -> Vec<RawFd> {
        self.named().filter_map(|named| named.inherited).collect()
    }

    /// Has `prune` remove old runs from the store, as the run begins.
    pub fn prune_with(&mut self, prune: Prune) {
        self.prune = Some(prune);
    }

    /// Sends the events to `file` too: the copy that the job sees.
    pub fn mirror_to(&mut self, file: File) {
        self.mirror = Some(file);
    }

    /// The events file, if it is a regular file that log rotation may replace.
    pub fn rotated_file(&self) -> Option<PathBuf> {
        let events = self.events.as_ref().filter(|named| named.is_own_file());
        events.map(|named| named.path.clone())
    }

    /// The regular files that get the events.
    pub fn events_files(&self) -> Vec<PathBuf> {
        let stored = self.stored.iter().map(|it| it.path(RunFile::Events));
        stored.chain(self.rotated_file()).collect()
    }

    /// Prunes old runs now, since that needs uid 0, and sets `opener` to reopen the events file
    /// after a rotation.
    pub fn prepare_to_give_up_root(&mut self, opener: Rc<LogOpener>) {
        if let Some(prune) = self.take_pruning() {
            prune();
        }
        self.opener = opener;
    }

    fn take_pruning(&mut self) -> Option<impl FnOnce() + Send + use<>> {
        let prune = self.prune.take()?;
        let state_dir = self.stored.as_ref()?.runs.parent()?.to_owned();
        Some(move || prune(&state_dir))
    }

    /// Empties the named files, and hands over all that is to be written. This may start a thread.
    pub(in crate::record) fn begin(mut self, mode: Mode) -> anyhow::Result<Writers> {
        if let Some(receipt) = &self.receipt {
            receipt.empty()?;
        }
        if let Some(events) = &self.events
            && !self.append
        {
            events.empty()?;
        }

        let mut events = EventsFiles::default();
        let mut receipts = Vec::new();
        if let Some(mirror) = self.mirror.take() {
            events.add(Path::new(JAIL_EVENTS), mirror);
        }
        if let Some(named) = self.events.take() {
            if named.is_own_file() {
                write_at_end(&named.file)?;
                events.add_rotated(named.path, named.file, Rc::clone(&self.opener));
            } else {
                events.add(&named.path, named.file);
            }
        }
        if let Some(named) = self.receipt.take() {
            let update = if named.is_own_file() {
                Update::InPlace
            } else {
                Update::Stream
            };
            let NamedFile { path, file, .. } = named;
            receipts.push(ReceiptFile { path, file, update });
        }
        if self.has_journal {
            match Journal::connect(mode) {
                Ok(journal) => events.add_journal(journal),
                Err(error) => tracing::debug!("cannot reach the journal: {error}"),
            }
        }
        let pruning = self
            .take_pruning()
            .and_then(|prune| spawn_without_signals(prune).ok());
        if let Some(stored) = self.stored.take() {
            let receipt_path = stored.path(RunFile::Receipt);
            events.add(&stored.path(RunFile::Events), stored.events);
            receipts.push(ReceiptFile {
                path: receipt_path,
                file: stored.receipt,
                update: Update::Replace,
            });
        }
        let stderr = if self.has_stderr {
            LineWriter::stderr()
        } else {
            None
        };
        Ok(Writers {
            events,
            receipts,
            stderr,
            pruning,
        })
    }

    fn named(&self) -> impl Iterator<Item = &NamedFile> {
        self.receipt.iter().chain(&self.events)
    }
}

impl Drop for Outputs {
    /// Removes the files that `open` made, unless the run has begun.
    fn drop(&mut self) {
        if let Some(stored) = &self.stored {
            stored.remove();
        }
        for named in self.named().filter(|named| named.created) {
            let _ = fs::remove_file(&named.path);
        }
    }
}
