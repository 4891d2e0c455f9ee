//! The one path by which an event reaches both the files and the receipt.

use std::path::PathBuf;

use super::event::{Body, Event, Started};
use super::fold::Fold;
use super::json::to_json_line;
use super::{Receipt, RunId, Sink, Time};

pub(super) struct Journal {
    fold: Fold,
    sinks: Vec<Sink>,
    written: u64,
}

impl Journal {
    pub fn start(id: &RunId, started: Started, sinks: Vec<Sink>) -> Self {
        let time = Time::now();
        let mut journal = Self {
            fold: Fold::new(id.to_string(), time, started.clone()),
            sinks,
            written: 0,
        };
        journal.write(time, Body::Started(started));
        journal
    }

    /// Returns the size of the event's line.
    pub fn write(&mut self, time: Time, body: Body) -> usize {
        let event = Event {
            time,
            body,
            run_id: self.receipt().run.id.clone(),
            sequence: self.written,
        };
        self.written += 1;
        let line = to_json_line(&event);
        for sink in &mut self.sinks {
            sink.write(&line);
        }
        self.fold.apply(time, event.body);
        line.len()
    }

    /// The number of events so far.
    pub fn written(&self) -> u64 {
        self.written
    }

    pub fn fold(&self) -> &Fold {
        &self.fold
    }

    pub fn receipt(&self) -> &Receipt {
        self.fold.receipt()
    }

    /// See [`Sink::take_rotation`].
    pub fn take_rotation(&mut self) -> Option<(PathBuf, anyhow::Result<()>)> {
        self.sinks.iter_mut().find_map(Sink::take_rotation)
    }

    pub fn sync(&mut self) {
        self.sinks.iter_mut().for_each(Sink::sync);
    }

    /// The receipt, and what went wrong with each sink that did not get every event.
    pub fn close(self) -> (Receipt, Vec<String>) {
        let problems = self.sinks.into_iter().filter_map(Sink::close).collect();
        (self.fold.into_receipt(), problems)
    }
}
