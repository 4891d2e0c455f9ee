//! Records the lifting of a fence whose run has ended and left it in place.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use fence_core::receipt::{Body, Event, Mode, Requester, to_json_line};
use fence_sys::log_file;
use fence_wire::RunId;

use super::journal::Journal;
use super::named::write_at_end;
use crate::os::clock;

/// Adds a `detached` event to each of `files`, and to the journal if there is one. Returns what
/// could not be written.
pub fn append_detached(id: &RunId, files: &[PathBuf], by: Option<Requester>) -> Vec<String> {
    let last = files
        .iter()
        .filter_map(|file| last_sequence(file, id))
        .max();
    let event = Event {
        time: clock::now(),
        body: Body::Detached { requested_by: by },
        machine: Some(rustix::system::uname().nodename().to_string_lossy().into()),
        run_id: id.to_string(),
        sequence: last.map_or(0, |last| last + 1),
    };
    let line = to_json_line(&event);
    let append = |path: &PathBuf| -> Result<()> {
        let mut file = log_file::open(path)?;
        write_at_end(&file)?;
        Ok(file.write_all(line.as_bytes())?)
    };
    let mut problems = Vec::new();
    // A file that has been pruned or rotated away would hold nothing but this event.
    for path in files.iter().filter(|path| path.exists()) {
        let appended =
            append(path).with_context(|| format!("cannot record it in {}", path.display()));
        problems.extend(appended.err().map(|error| format!("{error:#}")));
    }
    if let Ok(mut journal) = Journal::connect(Mode::Enforce) {
        journal.write(&event, &line);
        problems.extend(journal.close());
    }
    problems
}

fn last_sequence(path: &Path, id: &RunId) -> Option<u64> {
    #[derive(serde::Deserialize)]
    struct Numbered {
        run_id: RunId,
        sequence: u64,
    }
    let lines = BufReader::new(File::open(path).ok()?)
        .split(b'\n')
        .map_while(Result::ok);
    let events = lines.filter_map(|line| serde_json::from_slice::<Numbered>(&line).ok());
    events
        .filter(|it| it.run_id == *id)
        .map(|it| it.sequence)
        .max()
}
