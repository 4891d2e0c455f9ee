//! Reading the records that a user names.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use fence_core::printable::{printable, shown};
use fence_core::receipt::{
    Found, History, ReadFor, Reader, Receipt, WHAT_A_RECORD_IS, parse, to_json_line,
};
use fence_wire::RunId;
use fence_wire::jail_paths::JAIL_EVENTS;
use flate2::read::MultiGzDecoder;

use super::runs::{StoredRuns, cannot_read, is_unwritten};
use crate::os::streams::warn;

/// One RECORD of the command line.
pub enum Record {
    StandardInput,
    /// A receipt or an events file.
    File(PathBuf),
    Folder(PathBuf),
    Stored(StoredRuns, RunId),
    /// The receipt so far, as a running fence sent it over its control socket.
    Live(Box<Receipt>),
}

impl Record {
    /// `typed` is `-`, a path, or the name or id of a stored run.
    pub fn find(typed: &Path, state_dir: Option<&Path>) -> Result<Option<Self>> {
        if typed == "-" {
            return Ok(Some(Self::StandardInput));
        }
        match typed.metadata() {
            Ok(found) if found.is_dir() => return Ok(Some(Self::Folder(typed.into()))),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            _ => return Ok(Some(Self::File(typed.into()))),
        }
        let Some((runs, typed)) = state_dir.map(StoredRuns::of).zip(typed.to_str()) else {
            return Ok(None);
        };
        Ok(runs.find(typed)?.map(|id| Self::Stored(runs, id)))
    }

    /// The current run inside a fence, and the last run of `project` outside.
    pub fn latest(state_dir: Option<&Path>, project: &Path) -> Result<Self> {
        if Path::new(JAIL_EVENTS).exists() {
            return Ok(Self::File(JAIL_EVENTS.into()));
        }
        let state_dir = state_dir
            .with_context(|| format!("no home directory to find runs in; {WHAT_A_RECORD_IS}"))?;
        let runs = StoredRuns::of(state_dir);
        if runs.ids()?.next().is_none() {
            let runs = shown(runs.directory());
            bail!(
                "no run is recorded in {runs}; start one with `fence run`, or {WHAT_A_RECORD_IS}"
            );
        }
        let id = runs.last_in(project)?.with_context(|| {
            format!(
                "no run is recorded for the project {}: name one of those that `fence runs` lists",
                shown(project)
            )
        })?;
        warn(&format!("run {id}, the last of this project"));
        Ok(Self::Stored(runs, id))
    }

    /// Whether it is known to be of a run that is still going.
    pub fn is_live(&self) -> bool {
        match self {
            Self::Stored(runs, id) => runs.is_live(id),
            Self::Live(_) => true,
            Self::File(path) => path == JAIL_EVENTS,
            Self::StandardInput | Self::Folder(_) => false,
        }
    }

    /// Returns an error for each file that could not be read.
    fn read_into(&self, reader: &mut Reader) -> Vec<anyhow::Error> {
        let read = match self {
            Self::StandardInput => reader
                .read(io::stdin().lock())
                .context("cannot read standard input"),
            Self::File(path) => read_file(path, reader),
            Self::Folder(path) => return read_folder(path, reader),
            Self::Stored(runs, id) => runs.read_into(id, reader),
            Self::Live(receipt) => reader.read(to_json_line(receipt).as_bytes()),
        };
        Vec::from_iter(read.err())
    }
}

/// Gives `each` every run of `records`, and returns a line for each file that could not be read. Fails
/// if there is no run.
pub fn read_all(
    records: &[Record],
    purpose: ReadFor,
    mut each: impl FnMut(Found),
) -> Result<Vec<String>> {
    let mut has_run = false;
    let mut each = |found| {
        has_run = true;
        each(found);
    };
    let mut reader = Reader::new(purpose, &mut each);
    let mut errors = Vec::new();
    for record in records {
        for error in record.read_into(&mut reader) {
            errors.push(printable(&format!("{error:#}")).into_owned());
        }
    }
    for id in reader.finish() {
        errors.push(format!(
            "the records of run {} do not agree, so one of them was changed",
            printable(&id)
        ));
    }
    if has_run {
        return Ok(errors);
    }
    match &errors[..] {
        [only] => bail!("{only}"),
        _ => bail!("no record could be read:\n  {}", errors.join("\n  ")),
    }
}

/// Sums up the runs, and names each file that cannot be read on standard error.
pub fn merge(records: &[Record]) -> Result<History> {
    let mut history = History::default();
    history.unreadable = read_all(records, ReadFor::Merge, |found| history.add(&found.receipt))?;
    for line in &history.unreadable {
        warn(line);
    }
    Ok(history)
}

/// The last run of a receipt or an events file.
pub fn read_receipt(path: &Path) -> Result<Receipt> {
    with_file(path, |file| Ok(parse(file)?.last))
}

/// The record so far of the run that this process is in, if any.
pub fn current_run() -> Result<Option<Receipt>> {
    let events = Path::new(JAIL_EVENTS);
    if !events.exists() {
        return Ok(None);
    }
    read_receipt(events).map(Some)
}

fn read_file(path: &Path, reader: &mut Reader) -> Result<()> {
    with_file(path, |file| reader.read(file))
}

fn with_file<T>(path: &Path, read: impl FnOnce(&mut dyn BufRead) -> Result<T>) -> Result<T> {
    let file = File::open(path).with_context(|| cannot_read(path))?;
    let read = if path.extension().is_some_and(|extension| extension == "gz") {
        read(&mut BufReader::new(MultiGzDecoder::new(file)))
    } else {
        read(&mut BufReader::new(file))
    };
    read.with_context(|| cannot_read(path))
}

fn read_folder(folder: &Path, reader: &mut Reader) -> Vec<anyhow::Error> {
    let mut files = Vec::new();
    let mut errors = Vec::new();
    let mut pending = vec![folder.to_owned()];
    while let Some(directory) = pending.pop() {
        if let Err(error) = list(&directory, &mut files, &mut pending) {
            errors.push(anyhow!("cannot list {}: {error}", shown(&directory)));
        }
    }
    files.retain(|file| !is_unwritten(file));
    if files.is_empty() && errors.is_empty() {
        errors.push(anyhow!(
            "{} has no .json or .jsonl file; {WHAT_A_RECORD_IS}",
            shown(folder)
        ));
    }
    // A run's receipt and its events then come one after the other.
    files.sort();
    errors.extend(
        files
            .iter()
            .filter_map(|file| read_file(file, reader).err()),
    );
    errors
}

/// Leaves out hidden entries, symlinks to directories, and the files that a run has moved aside.
fn list(
    directory: &Path,
    files: &mut Vec<PathBuf>,
    directories: &mut Vec<PathBuf>,
) -> io::Result<()> {
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().to_lowercase();
        // As in `events.jsonl.1`, and `events.jsonl-20260314.gz`.
        let is_record = name
            .split(['.', '-'])
            .skip(1)
            .any(|part| matches!(part, "json" | "jsonl" | "ndjson"));
        if name.starts_with('.') || name.ends_with(".moved") {
            continue;
        } else if entry.file_type()?.is_dir() {
            directories.push(entry.path());
        } else if is_record && entry.path().metadata().map_or(true, |it| it.is_file()) {
            files.push(entry.path());
        }
    }
    Ok(())
}
