//! Sorts the lines of an events file by run and by sequence, and folds each run by itself.
//!
//! A file can hold several runs, one after another or interleaved. Rotated files can be joined in any
//! order, and a collector can deliver a line twice.

use std::collections::{BTreeMap, HashMap};

use super::event::{Body, Event, Started};
use super::fold::Fold;
use super::model::Receipt;
use super::time::Time;
use super::types::Limit;

/// When this many events of a run are waiting for an earlier one, that one is taken to be missing.
const MAX_WAITING: usize = 100_000;

#[derive(Default)]
pub(super) struct Replay(HashMap<String, Run>);

#[derive(Default)]
struct Run {
    /// Its place among the runs in the file.
    order: usize,
    /// `None` until its first event has been seen.
    fold: Option<Fold>,
    /// Stands in for the first event, if that never comes.
    resumed: Option<(Time, Started)>,
    is_resumed: bool,
    next: u64,
    missing: u64,
    waiting: BTreeMap<u64, Event>,
}

impl Replay {
    pub fn add(&mut self, event: Event) {
        let order = self.0.len();
        let run = self.0.entry(event.run_id.clone()).or_insert_with(|| Run {
            order,
            ..Run::default()
        });
        match event.body {
            Body::Started(started) if run.fold.is_none() => {
                run.fold = Some(Fold::new(event.run_id, event.time, started));
                run.next = 1;
            }
            Body::Resumed(started) => drop(run.resumed.get_or_insert((event.time, started))),
            _ => drop(run.waiting.insert(event.sequence, event)),
        }
        run.advance(MAX_WAITING);
    }

    /// The receipts, oldest first, and the ids of the runs whose first event is not there.
    pub fn finish(self) -> (Vec<Receipt>, Vec<String>) {
        let mut runs = Vec::from_iter(self.0);
        for (id, run) in runs.iter_mut().filter(|(_, run)| run.fold.is_none()) {
            run.fold =
                (run.resumed.take()).map(|(time, started)| Fold::new(id.clone(), time, started));
            (run.is_resumed, run.next) = (true, 1);
        }
        runs.sort_by_key(|(_, run)| {
            (
                run.fold.as_ref().map(|fold| fold.receipt().run.started),
                run.order,
            )
        });
        let (mut receipts, mut missing_start) = (Vec::new(), Vec::new());
        for (id, mut run) in runs {
            run.advance(0);
            let Some(mut receipt) = run.fold.map(Fold::into_receipt) else {
                missing_start.push(id);
                continue;
            };
            let advice = match run.is_resumed {
                true => {
                    " For the whole run, join the rotated files: `zcat -f FILE* | fence report -`."
                }
                false => "",
            };
            if let missing @ 1.. = run.missing {
                let text = format!(
                    "{missing} of this run's events are missing from the file or damaged.{advice}"
                );
                receipt.limits.push(Limit::new(Limit::EVENTS_MISSING, text));
            }
            receipts.push(receipt);
        }
        (receipts, missing_start)
    }
}

impl Run {
    /// Folds the events that are next in turn, and as many more as leave at most `room` waiting.
    fn advance(&mut self, room: usize) {
        let Some(fold) = &mut self.fold else { return };
        loop {
            let is_full = self.waiting.len() > room;
            let first = self.waiting.first_entry();
            let Some(first) = first.filter(|first| is_full || *first.key() <= self.next) else {
                return;
            };
            let event = first.remove();
            if let Some(skipped) = event.sequence.checked_sub(self.next) {
                self.missing += skipped;
                self.next = event.sequence.saturating_add(1);
                fold.apply(event.time, event.body);
            }
        }
    }
}
