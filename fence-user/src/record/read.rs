//! Finding a record.

use std::fs::File;
use std::io::{self, BufReader, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use fence_core::receipt::{Body, Event, Runs, WHAT_A_RECORD_IS, parse};
use fence_helper::jail::JAIL_EVENTS;
use fence_helper::protocol::RunId;

use super::store;

/// Reads a receipt, an events file, `-` for standard input, or a stored run. The
/// default is the current run inside a fence, and the last run outside.
pub fn read(record: Option<&Path>, state_dir: Option<&Path>) -> anyhow::Result<Runs> {
    let runs = state_dir.map(store::runs_dir);
    match record {
        Some(path) if path == "-" => {
            parse(io::stdin().lock()).context("cannot read standard input")
        }
        Some(path) => {
            let typed = path.to_str().filter(|_| !path.exists());
            let id = typed
                .map(|typed| find_stored(typed, state_dir))
                .transpose()?;
            match runs.zip(id.flatten()) {
                Some((runs, id)) => read_stored(&runs, &id),
                None => read_file(path),
            }
        }
        None => current_run()?.map_or_else(|| read_last(runs), Ok),
    }
}

/// The stored run that has the id `typed`, or else the newest with that name, or else the one whose id
/// starts with it.
pub fn find_stored(typed: &str, state_dir: Option<&Path>) -> anyhow::Result<Option<RunId>> {
    let Some(runs) = state_dir.map(store::runs_dir).filter(|_| !typed.is_empty()) else {
        return Ok(None);
    };
    if let Some(id) = typed.parse().ok().filter(|id| is_stored(&runs, id)) {
        return Ok(Some(id));
    }
    let ids = Vec::from_iter(store::list(&runs).into_iter().flatten().map(|(id, _)| id));
    if let Some(id) = ids
        .iter()
        .find(|id| name_of(&runs, id).as_deref() == Some(typed))
    {
        return Ok(Some(id.clone()));
    }
    super::id::by_prefix(typed, ids.into_iter().filter(|id| is_stored(&runs, id)))
}

fn name_of(runs: &Path, id: &RunId) -> Option<String> {
    let events = BufReader::new(File::open(store::path(runs, id, store::EVENTS)).ok()?);
    match serde_json::Deserializer::from_reader(events)
        .into_iter()
        .next()?
        .ok()?
    {
        Event {
            body: Body::Started(started),
            ..
        } => started.name,
        _ => None,
    }
}

/// The record so far of the run that this process is in, if any.
pub fn current_run() -> anyhow::Result<Option<Runs>> {
    let events = Path::new(JAIL_EVENTS);
    events.exists().then(|| read_file(events)).transpose()
}

fn read_last(runs: Option<PathBuf>) -> anyhow::Result<Runs> {
    let runs =
        runs.with_context(|| format!("no home directory to find runs in; {WHAT_A_RECORD_IS}"))?;
    // A run that is still setting up, or was killed then, has empty files.
    let last = match store::list(&runs) {
        Ok(mut list) => list.find(|(id, _)| is_stored(&runs, id)),
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        Err(error) => return Err(error).context(format!("cannot list {}", runs.display())),
    };
    let Some((id, _)) = last else {
        let runs = runs.display();
        bail!("no run is recorded in {runs}; start one with `fence run`, or {WHAT_A_RECORD_IS}");
    };
    read_stored(&runs, &id)
}

fn is_stored(runs: &Path, id: &RunId) -> bool {
    [store::RECEIPT, store::EVENTS].iter().any(|extension| {
        let metadata = store::path(runs, id, extension).metadata();
        metadata.is_ok_and(|metadata| metadata.is_file() && metadata.len() > 0)
    })
}

/// Reads the receipt of a finished run, and otherwise the events, which are more up to date.
fn read_stored(runs: &Path, id: &RunId) -> anyhow::Result<Runs> {
    match read_file(&store::path(runs, id, store::RECEIPT)) {
        Ok(runs) if runs.last.run.ended.is_some() => Ok(runs),
        receipt => read_file(&store::path(runs, id, store::EVENTS)).or(receipt),
    }
}

fn read_file(path: &Path) -> anyhow::Result<Runs> {
    let read = || parse(BufReader::new(File::open(path)?));
    read().with_context(|| format!("cannot read {}", path.display()))
}
