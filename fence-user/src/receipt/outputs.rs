//! The files of a run, opened before anything else can go wrong.

use std::fs::{self, File};
use std::os::fd::RawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail};

use super::named::Named;
use super::snapshot::{Snapshot, Update};
use super::store::{self, Stored};
use super::{JAIL_EVENTS, RunId, Sink};

/// What the command line says about the record.
#[derive(Default)]
pub struct Destinations {
    pub receipt: Option<PathBuf>,
    pub events: Option<PathBuf>,
    /// Whether the events file keeps what it has.
    pub append: bool,
    /// Whether standard error gets no lines.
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
    append: bool,
    stderr: bool,
}

/// What the recorder writes to.
#[derive(Default)]
pub(super) struct Parts {
    pub sinks: Vec<Sink>,
    /// The named receipt comes first.
    pub snapshots: Vec<Snapshot>,
    pub stderr: Option<Sink>,
    pub runs: Option<PathBuf>,
}

impl Outputs {
    pub fn open(id: &RunId, state_dir: Option<&Path>, to: &Destinations) -> anyhow::Result<Self> {
        let mut outputs = Self {
            append: to.append,
            stderr: !to.quiet,
            ..Self::default()
        };
        let opened = outputs
            .open_named(to.receipt.as_deref(), to.events.as_deref())
            .and_then(|()| outputs.open_default(id, state_dir));
        match opened {
            Ok(()) => Ok(outputs),
            Err(error) => {
                outputs.discard();
                Err(error)
            }
        }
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

    /// Removes the files that `open` made, as the run will not take place.
    pub fn discard(self) {
        if let Some(stored) = &self.stored {
            store::remove(&stored.runs, &stored.id);
        }
        for named in self.named().filter(|named| named.created) {
            let _ = fs::remove_file(&named.path);
        }
    }

    pub(super) fn begin(self) -> anyhow::Result<Parts> {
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
        if let Some(mirror) = self.mirror {
            parts.sinks.push(events(Path::new(JAIL_EVENTS), mirror));
        }
        if let Some(named) = self.events {
            let is_file = named.is_own_file();
            if is_file {
                named.write_at_end()?;
            }
            let mut sink = events(&named.path, named.file);
            if is_file {
                sink.follow(named.path);
            }
            parts.sinks.push(sink);
        }
        if let Some(named) = self.receipt {
            let update = match named.is_own_file() {
                true => Update::InPlace,
                false => Update::Stream,
            };
            let Named { path, file, .. } = named;
            parts.snapshots.push(Snapshot { path, file, update });
        }
        if let Some(stored) = self.stored {
            let path = |extension| store::path(&stored.runs, &stored.id, extension);
            parts
                .sinks
                .push(events(&path(store::EVENTS), stored.events));
            parts.snapshots.push(Snapshot {
                path: path(store::RECEIPT),
                file: stored.receipt,
                update: Update::Replace,
            });
            parts.runs = Some(stored.runs);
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
