//! Sorts events by run and by sequence, and builds a receipt for each run.
//!
//! A file can hold several runs, one after another or interleaved. Rotated files can be joined in any
//! order, and a collector can deliver a line twice, late or never.

use std::collections::BTreeMap;

use crate::receipt::builder::ReceiptBuilder;
use crate::receipt::command::CommandLine;
use crate::receipt::event::{Body, Event, Started};
use crate::receipt::limits;
use crate::receipt::model::{Platform, Receipt, VERSION};
use crate::receipt::time::Time;
use crate::receipt::types::{Dns, Mode};

/// When this many events are waiting for an earlier one, they are applied without it.
const MAX_WAITING: usize = 100_000;

/// The events of one run, so far.
#[derive(Default)]
pub(super) struct Replay {
    /// `None` until its first event has been seen, or given up on.
    builder: Option<ReceiptBuilder>,
    beginning: Beginning,
    /// Stands in for the first event, if that never comes.
    resumed: Option<(Time, Started)>,
    /// The sequence number after the highest that has been applied.
    next: u64,
    /// The start and end of each range of sequence numbers that was skipped.
    gaps: BTreeMap<u64, u64>,
    waiting: BTreeMap<u64, Event>,
}

/// The event that a run's receipt was begun from.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Beginning {
    #[default]
    Started,
    Resumed,
    /// Its command, mode and policy are unknown.
    Missing,
}

impl Replay {
    pub fn add(&mut self, mut event: Event) {
        // A collector may have added the machine to events that lacked it.
        if let Body::Started(started) | Body::Resumed(started) = &mut event.body {
            let machine = &mut started.platform.machine;
            *machine = machine.take().or(event.machine.take());
        }
        match event.body {
            Body::Started(started) if self.builder.is_none() => {
                self.builder = Some(ReceiptBuilder::new(event.run_id, event.time, started));
                self.next = 1;
            }
            Body::Resumed(started) => {
                self.resumed.get_or_insert((event.time, started));
            }
            _ => {
                self.waiting.insert(event.sequence, event);
            }
        }
        self.advance(MAX_WAITING);
    }

    /// Whether it has every event, up to the last.
    pub fn is_whole(&self) -> bool {
        let has_ended = |builder: &ReceiptBuilder| builder.receipt().run.ended.is_some();
        self.gaps.is_empty() && self.builder.as_ref().is_some_and(has_ended)
    }

    pub fn finish(mut self, id: &str) -> Option<(Receipt, Beginning)> {
        self.begin_without_start(id);
        self.advance(0);
        let mut receipt = self.builder?.into_receipt();
        let advice = match self.beginning {
            Beginning::Resumed => {
                " For the whole run, join the rotated files: `zcat -f FILE* | fence report -`."
            }
            Beginning::Started | Beginning::Missing => "",
        };
        let missing: u64 = self.gaps.iter().map(|(start, end)| end - start).sum();
        if missing > 0 {
            receipt.limits.push(limits::events_missing(missing, advice));
        }
        Some((receipt, self.beginning))
    }

    fn begin_without_start(&mut self, id: &str) {
        if self.builder.is_some() {
            return;
        }
        let (time, started) = match (self.resumed.take(), self.waiting.values().next()) {
            (Some(resumed), _) => {
                self.beginning = Beginning::Resumed;
                self.next = 1;
                resumed
            }
            (None, Some(first)) => {
                self.beginning = Beginning::Missing;
                (first.time, unknown_start(first.machine.clone()))
            }
            (None, None) => return,
        };
        self.builder = Some(ReceiptBuilder::new(id.to_owned(), time, started));
    }

    /// Applies the events that are next in turn, and as many more as leave at most `room` waiting.
    fn advance(&mut self, room: usize) {
        while let Some((&sequence, first)) = self.waiting.first_key_value() {
            if self.builder.is_none() && self.waiting.len() > room {
                self.begin_without_start(&first.run_id.clone());
            }
            let is_due = self.waiting.len() > room || sequence <= self.next;
            if self.builder.is_none() || !is_due {
                return;
            }
            let is_new = self.mark_as_seen(sequence);
            if let Some(event) = self.waiting.remove(&sequence)
                && let Some(builder) = &mut self.builder
                && is_new
            {
                builder.apply(event.time, event.body);
            }
        }
    }

    /// Notes that the event `sequence` has come. Returns false if it had come before.
    fn mark_as_seen(&mut self, sequence: u64) -> bool {
        let after = sequence.saturating_add(1);
        if sequence >= self.next {
            self.add_gap(self.next, sequence);
            self.next = after;
            return true;
        }
        // It is late. If it lies in a gap, it splits that gap in two.
        let gap = self.gaps.range(..=sequence).next_back();
        let Some((&start, &end)) = gap.filter(|&(_, &end)| sequence < end) else {
            return false;
        };
        self.gaps.remove(&start);
        self.add_gap(start, sequence);
        self.add_gap(after, end);
        true
    }

    fn add_gap(&mut self, start: u64, end: u64) {
        if start < end {
            self.gaps.insert(start, end);
        }
    }
}

fn unknown_start(machine: Option<String>) -> Started {
    Started {
        uid: None,
        commit: None,
        version: VERSION,
        mode: Mode::Enforce,
        name: None,
        command: CommandLine::empty(),
        project: None,
        attached_to: None,
        platform: Platform {
            fence: None,
            machine,
            os: String::new(),
            kernel: String::new(),
            dns: Dns::Other(String::new()),
        },
        policy: Default::default(),
        credentials: Default::default(),
        limits: Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::receipt::event::Unrecorded;

    fn event(sequence: u64, last: u64) -> Event {
        let body = match sequence {
            0 => Body::Started(unknown_start(None)),
            _ if sequence == last => Body::Ended {
                exit_code: 0,
                signal: None,
            },
            _ => Body::Unrecorded(Unrecorded {
                events_lost: 1,
                ..Default::default()
            }),
        };
        let time = jiff::Timestamp::UNIX_EPOCH.into();
        Event {
            time,
            body,
            machine: None,
            run_id: "run".into(),
            sequence,
        }
    }

    #[test]
    fn events_that_come_after_their_turn_was_skipped_still_count_once() {
        let last = MAX_WAITING as u64 + 50;
        let mut replay = Replay::default();
        for sequence in [0].into_iter().chain(10..=last).chain([5, 5, 1, 9, 3, 20]) {
            replay.add(event(sequence, last));
            assert!(replay.waiting.len() <= MAX_WAITING && !replay.is_whole());
        }
        assert_eq!(
            Vec::from_iter(replay.gaps.clone()),
            [(2, 3), (4, 5), (6, 9)]
        );
        for sequence in 1..10 {
            replay.add(event(sequence, last));
        }
        assert!(replay.is_whole());
        assert_eq!(replay.finish("run").unwrap().0.events_lost, last - 1);
    }
}
