//! `fence report --follow`: shows a run's events as they are written.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use fence_core::receipt::{Body, Event, MAX_EVENT_BYTES, Mode};

use crate::os::streams::print;
use crate::report::{self, Record};

const PAUSE: Duration = Duration::from_millis(200);

/// Returns when the run has ended, or was killed.
pub fn follow(record: &Record) -> Result<()> {
    match record {
        Record::Stored(runs, id) => show(runs.open_events(id)?, || runs.is_live(id)),
        // Nothing tells whether the run that writes it is alive.
        Record::File(path) => show(File::open(path).context("cannot open the events")?, || true),
        _ => bail!("--follow takes one of your own runs, or an events file"),
    }
}

fn show(events: File, is_live: impl Fn() -> bool) -> Result<()> {
    let mut events = BufReader::new(events);
    let mut line = Vec::new();
    let mut mode = Mode::Enforce;
    let mut has_begun = false;
    loop {
        // Before reading, so that what a run wrote just before its end is still shown.
        let may_grow = is_live();
        (&mut events)
            .take(MAX_EVENT_BYTES - line.len() as u64)
            .read_until(b'\n', &mut line)?;
        if !line.ends_with(b"\n") {
            ensure!(
                (line.len() as u64) < MAX_EVENT_BYTES,
                "the file has a line that is too long for an event"
            );
            if !may_grow {
                return Ok(print(
                    "The run was killed before it could finish its record.\n",
                )?);
            }
            std::thread::sleep(PAUSE);
            continue;
        }
        let parsed = serde_json::from_slice::<Event>(&std::mem::take(&mut line));
        let Ok(event) = parsed else {
            ensure!(
                has_begun,
                "--follow takes a run or an events file, and this is neither"
            );
            continue;
        };
        has_begun = true;
        if let Body::Started(run) | Body::Resumed(run) = &event.body {
            mode = run.mode;
        }
        if let Some(text) = report::progress_line(&event, mode) {
            print(&text)?;
        }
        if matches!(event.body, Body::Ended { .. }) {
            return Ok(());
        }
    }
}
