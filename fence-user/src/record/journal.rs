//! Writes each event to the events files and applies it to the receipt, so that they always agree.

use std::path::PathBuf;

use fence_core::receipt::{Body, Event, Fold, Receipt, Started, Time, to_json_line};
use fence_wire::RunId;

use super::sink::Sink;
use crate::os::clock;

pub(super) struct Journal {
    fold: Fold,
    sinks: Vec<Sink>,
    /// The first event, with the policy now in force.
    started: Started,
    written: u64,
}

impl Journal {
    pub fn start(id: &RunId, started: Started, sinks: Vec<Sink>) -> Self {
        let time = clock::now();
        let mut journal = Self {
            fold: Fold::new(id.to_string(), time, started.clone()),
            sinks,
            started: started.clone(),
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
            machine: self.started.platform.machine.clone(),
            run_id: self.receipt().run.id.clone(),
            sequence: self.written,
        };
        self.written += 1;
        let line = to_json_line(&event);
        for sink in &mut self.sinks {
            sink.write(&line);
        }
        let sets_policy = matches!(
            event.body,
            Body::Started(_) | Body::Reloaded { .. } | Body::Granted(_)
        );
        self.fold.apply(time, event.body);
        if sets_policy {
            self.started.policy = self.receipt().policy.clone();
            self.renew_headers();
        }
        line.len()
    }

    /// Updates the `resumed` event that starts each new file after a log rotation, so that the file
    /// can be read by itself.
    fn renew_headers(&mut self) {
        let run = &self.fold.receipt().run;
        for sink in self.sinks.iter_mut().filter(|sink| sink.is_followed()) {
            sink.set_header(to_json_line(&Event {
                time: run.started,
                body: Body::Resumed(self.started.clone()),
                machine: self.started.platform.machine.clone(),
                run_id: run.id.clone(),
                sequence: 0,
            }));
        }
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
