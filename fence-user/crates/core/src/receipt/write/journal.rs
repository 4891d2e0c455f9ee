//! Numbers each event, writes it out and applies it to the receipt, so that the two always agree.

use crate::receipt::builder::ReceiptBuilder;
use crate::receipt::event::{Body, Event, Started};
use crate::receipt::json::to_json_line;
use crate::receipt::model::Receipt;
use crate::receipt::time::Time;

/// Where a run's events go. They are files and pipes in `fence`.
pub trait EventSink {
    /// Takes one event. `line` is its JSON.
    fn write(&mut self, event: &Event, line: &str);

    /// Takes the `resumed` event that starts each new file after a log rotation, so that the file
    /// can be read by itself. It is called again whenever the policy changes.
    fn set_header(&mut self, resumed: &Event);
}

pub(super) struct Journal<S> {
    pub sink: S,
    builder: ReceiptBuilder,
    /// The first event, with the policy now in force.
    started: Started,
    /// The sequence number of the next event.
    sequence: u64,
}

impl<S: EventSink> Journal<S> {
    pub fn start(run_id: String, started: Started, sink: S, now: Time) -> Self {
        let mut journal = Self {
            sink,
            builder: ReceiptBuilder::new(run_id, now, started.clone()),
            started: started.clone(),
            sequence: 0,
        };
        journal.write(Body::Started(started), now);
        journal
    }

    /// Returns the size of the event's line.
    pub fn write(&mut self, body: Body, now: Time) -> usize {
        let sets_policy = matches!(
            body,
            Body::Started(_) | Body::Reloaded { .. } | Body::Granted(_)
        );
        let event = self.event(body, now, self.sequence);
        self.sequence += 1;
        let line = to_json_line(&event);
        self.sink.write(&event, &line);
        self.builder.apply(now, event.body);
        if sets_policy {
            self.started.policy = self.receipt().policy.clone();
            let resumed = Body::Resumed(self.started.clone());
            self.sink
                .set_header(&self.event(resumed, self.receipt().run.started, 0));
        }
        line.len()
    }

    fn event(&self, body: Body, time: Time, sequence: u64) -> Event {
        Event {
            time,
            body,
            machine: self.started.platform.machine.clone(),
            run_id: self.receipt().run.id.clone(),
            sequence,
        }
    }

    pub fn events_written(&self) -> u64 {
        self.sequence
    }

    pub fn rows(&self) -> &ReceiptBuilder {
        &self.builder
    }

    pub fn receipt(&self) -> &Receipt {
        self.builder.receipt()
    }

    pub fn close(self) -> (Receipt, S) {
        (self.builder.into_receipt(), self.sink)
    }
}
