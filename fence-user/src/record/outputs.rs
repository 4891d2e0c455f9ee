//! A run's output files. They are opened early, so that a bad path fails before the job starts.

use std::fs::{self, File};
use std::os::fd::RawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, anyhow, bail};
use fence_helper::log_opener::LogOpener;
use fence_wire::RunId;
use fence_wire::jail_paths::JAIL_EVENTS;

use super::named::{Named, write_at_end};
use super::retention;
use super::sink::Sink;
use super::snapshot::{Snapshot, Update};
use super::store::{self, Stored};

/// What the command line says about the record.
#[derive(Default)]
pub struct Destinations {
    pub receipt: Option<PathBuf>,
    pub events: Option<PathBuf>,
    /// Whether to append to the events file instead of truncating it.
    pub append: bool,
    /// Whether to print nothing on standard error.
    pub quiet: bool,
}

/// Where a run's record goes. Opening starts no thread, so the caller may still fork. The default
/// is nowhere.
#[derive(Default)]
pub struct Outputs {
    stored: Option<Stored>,
    receipt: Option<Named>,
    events: Option<Named>,
    mirror: Option<File>,
    opener: Rc<LogOpener>,
    is_pruned: bool,
    append: bool,
    stderr: bool,
}

/// What the recorder writes to.
#[derive(Default)]
pub(super) struct Parts {
    pub sinks: Vec<Sink>,
    /// The `--receipt` file, if there is one, comes first.
    pub snapshots: Vec<Snapshot>,
    pub stderr: Option<Sink>,
    pub runs: Option<PathBuf>,
}

impl Outputs {
    pub fn open(id: &RunId, state_dir: Option<&Path>, to: &Destinations) -> anyhow::Result<Self> {
        let mut outputs = Self::default();
        (outputs.append, outputs.stderr) = (to.append, !to.quiet);
        outputs.open_named(to.receipt.as_deref(), to.events.as_deref())?;
        outputs.open_default(id, state_dir)?;
        Ok(outputs)
    }

    fn open_named(&mut self, receipt: Option<&Path>, events: Option<&Path>) -> anyhow::Result<()> {
        self.receipt = receipt.map(|at| Named::open("--receipt", at)).transpose()?;
        self.events = events.map(|at| Named::open("--events", at)).transpose()?;
        let identity = |named: &Named| (named.metadata.dev(), named.metadata.ino());
        if let (Some(receipt), Some(events)) = (&self.receipt, &self.events)
            && (receipt.is_own_file() || events.is_own_file())
            && identity(receipt) == identity(events)
        {
            bail!("--receipt and --events name the same file; give each its own");
        }
        Ok(())
    }

    fn open_default(&mut self, id: &RunId, state_dir: Option<&Path>) -> anyhow::Result<()> {
        const FIX: &str = "give --receipt FILE or --events FILE, or, without --user, set XDG_STATE_HOME to a writable directory";
        let stored = match state_dir {
            Some(dir) => Stored::create(dir, id)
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

    /// Sends the events to `file` too: the copy that the job sees.
    pub fn mirror_to(&mut self, file: File) {
        self.mirror = Some(file);
    }

    /// The events file, if it is a regular file that log rotation may replace.
    pub fn rotated_file(&self) -> Option<PathBuf> {
        let events = self.events.as_ref().filter(|named| named.is_own_file());
        events.map(|named| named.path.clone())
    }

    /// Prunes old runs now, since that needs root, and sets `opener` to reopen the events file
    /// after a rotation.
    pub fn prepare_to_give_up_root(&mut self, opener: Rc<LogOpener>) {
        if let Some(stored) = &self.stored {
            retention::prune(&stored.runs, jiff::Timestamp::now());
        }
        (self.opener, self.is_pruned) = (opener, true);
    }

    pub(super) fn begin(mut self) -> anyhow::Result<Parts> {
        let emptied = (self.receipt.iter()).chain(self.events.iter().filter(|_| !self.append));
        for named in emptied.filter(|named| named.is_own_file()) {
            if named.metadata.len() > 0 {
                let cannot = || format!("cannot empty {}", named.path.display());
                named.file.set_len(0).with_context(cannot)?;
            }
        }
        let mut parts = Parts::default();
        let events =
            |path: &Path, file| Sink::new(format!("the events file {}", path.display()), file);
        if let Some(mirror) = self.mirror.take() {
            parts.sinks.push(events(Path::new(JAIL_EVENTS), mirror));
        }
        if let Some(named) = self.events.take() {
            let is_file = named.is_own_file();
            if is_file {
                write_at_end(&named.file)?;
            }
            let mut sink = events(&named.path, named.file);
            if is_file {
                sink.follow(named.path, Rc::clone(&self.opener));
            }
            parts.sinks.push(sink);
        }
        if let Some(named) = self.receipt.take() {
            let update = match named.is_own_file() {
                true => Update::InPlace,
                false => Update::Stream,
            };
            let Named { path, file, .. } = named;
            parts.snapshots.push(Snapshot { path, file, update });
        }
        if let Some(stored) = self.stored.take() {
            let path = |extension| store::path(&stored.runs, &stored.id, extension);
            parts
                .sinks
                .push(events(&path(store::EVENTS), stored.events));
            parts.snapshots.push(Snapshot {
                path: path(store::RECEIPT),
                file: stored.receipt,
                update: Update::Replace,
            });
            parts.runs = (!self.is_pruned).then_some(stored.runs);
        }
        if self.stderr {
            parts.stderr = Sink::stderr();
        }
        Ok(parts)
    }

    fn named(&self) -> impl Iterator<Item = &Named> {
        self.receipt.iter().chain(&self.events)
    }
}

impl Drop for Outputs {
    /// Removes the files that `open` made, unless the run has begun.
    fn drop(&mut self) {
        if let Some(stored) = &self.stored {
            store::remove(&stored.runs, &stored.id);
        }
        for named in self.named().filter(|named| named.created) {
            let _ = fs::remove_file(&named.path);
        }
    }
}
