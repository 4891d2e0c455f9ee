//! Reads runs from any number of records, and hands over each soon after it is whole. Its memory
//! therefore does not grow with the size of a file.

use std::collections::{HashMap, VecDeque};
use std::hash::BuildHasher;
use std::io::BufRead;

use anyhow::ensure;

use super::parse::{Entry, entries};
use super::replay::{Beginning, Replay};
use super::substance::Substance;
use crate::receipt::event::{Body, Event};
use crate::receipt::limits;
use crate::receipt::model::Receipt;

/// What the runs are read for.
#[derive(Clone, Copy, PartialEq)]
pub enum ReadFor {
    /// Each receipt is as fence wrote it.
    Show,
    /// Each run comes once, and keeps the rows that `attach --host` dropped from its receipt.
    Merge,
}

/// A run that has been read.
pub struct Found {
    pub receipt: Receipt,
    /// Its place among the runs, by its first line.
    pub(super) order: usize,
    /// The receipt has its rows, but not its command or policy.
    pub(super) lacks_start: bool,
}

/// How many runs that are complete wait for their other record, which is mostly in the next file.
const MAX_WAITING: usize = 8;

pub struct Reader<'a> {
    purpose: ReadFor,
    each: &'a mut dyn FnMut(Found),
    /// The runs that may have more to come.
    open: HashMap<String, OpenRun>,
    /// Those of them that have a final receipt or all their events, oldest first.
    complete: VecDeque<String>,
    /// The runs that have been handed over. A randomly keyed hash of each id takes less memory than the id.
    closed: HashMap<u64, Substance>,
    /// The ids of runs that had been handed over when another record of them turned out to differ.
    disputed: Vec<String>,
    /// How many receipts and events have been read.
    seen: usize,
}

#[derive(Default)]
struct OpenRun {
    order: usize,
    events: Replay,
    receipt: Option<Box<Receipt>>,
    is_complete: bool,
}

impl<'a> Reader<'a> {
    pub fn new(purpose: ReadFor, each: &'a mut dyn FnMut(Found)) -> Self {
        Self {
            purpose,
            each,
            open: HashMap::new(),
            complete: VecDeque::new(),
            closed: HashMap::new(),
            disputed: Vec::new(),
            seen: 0,
        }
    }

    /// Reads a receipt or an events file. What came before an error still counts.
    pub fn read(&mut self, input: impl BufRead) -> anyhow::Result<()> {
        let damaged = entries(input, |entry| match entry {
            Entry::Receipt(receipt) => self.add_receipt(*receipt),
            Entry::Event(event) => self.add_event(*event),
        })?;
        // Damage is no error for a run that is shown by itself, since it gets the limit `events_missing`.
        ensure!(
            damaged == 0 || self.purpose == ReadFor::Show,
            "no event could be read in {damaged} of its lines; the other lines count"
        );
        Ok(())
    }

    /// Hands over the rest. Returns the ids of the runs whose records disagree, and whose receipt
    /// could not be made to say so.
    pub fn finish(mut self) -> Vec<String> {
        let mut open = Vec::from_iter(std::mem::take(&mut self.open));
        open.sort_by_key(|(_, run)| run.order);
        for (id, run) in open {
            self.close(&id, run);
        }
        self.disputed
    }

    fn add_receipt(&mut self, receipt: Receipt) {
        let id = receipt.run.id.clone();
        // The receipt of a run that goes on is behind its events. That of a long attachment may
        // lack rows that its events have.
        let may_lack_rows = receipt.run.attached_to.is_some()
            && (receipt.denials_omitted > 0 || receipt.allowed_omitted > 0);
        let is_complete = receipt.run.ended.is_some() && !may_lack_rows;
        let kept = &mut self.open_run(&id).receipt;
        match kept.as_deref().filter(|kept| kept.run.ended.is_some()) {
            None => *kept = Some(Box::new(receipt)),
            Some(_) if receipt.run.ended.is_none() => {}
            Some(first) if Substance::of(first).agrees_with(Substance::of(&receipt)) => {}
            Some(_) => self.disputed.push(id.clone()),
        }
        if is_complete {
            self.mark_complete(id);
        }
    }

    fn add_event(&mut self, mut event: Event) {
        let id = event.run_id.clone();
        if self.purpose == ReadFor::Merge && matches!(event.body, Body::Summarised { .. }) {
            event.body = Body::Unknown;
        }
        let events = &mut self.open_run(&id).events;
        events.add(event);
        if events.is_whole() {
            self.mark_complete(id);
        }
    }

    fn open_run(&mut self, id: &str) -> &mut OpenRun {
        self.seen += 1;
        self.open.entry(id.to_owned()).or_insert_with(|| OpenRun {
            order: self.seen,
            ..OpenRun::default()
        })
    }

    fn mark_complete(&mut self, id: String) {
        if !std::mem::replace(&mut self.open_run(&id).is_complete, true) {
            self.complete.push_back(id);
        }
        if self.complete.len() > MAX_WAITING
            && let Some(oldest) = self.complete.pop_front()
            && let Some(run) = self.open.remove(&oldest)
        {
            self.close(&oldest, run);
        }
    }

    fn close(&mut self, id: &str, run: OpenRun) {
        let order = run.order;
        let is_complete = run.is_complete;
        let Some((mut receipt, lacks_start)) = run.into_receipt(id) else {
            return;
        };
        let substance = Substance::of(&receipt);
        let key = self.closed.hasher().hash_one(id);
        if let Some(&first) = self.closed.get(&key) {
            if substance.exceeds(first) || is_complete && !substance.agrees_with(first) {
                self.disputed.push(id.into());
            }
            return;
        }
        self.closed.insert(key, substance);
        for denial in receipt.denials.iter_mut().filter(|it| it.why.is_empty()) {
            denial.explain(&receipt.policy);
        }
        (self.each)(Found {
            receipt,
            order,
            lacks_start,
        });
    }
}

impl OpenRun {
    /// Also returns [`Found::lacks_start`].
    fn into_receipt(self, id: &str) -> Option<(Receipt, bool)> {
        let has_all_events = self.events.is_whole();
        let Some((mut replayed, beginning)) = self.events.finish(id) else {
            return Some((*self.receipt?, false));
        };
        let lacks_start = beginning == Beginning::Missing;
        let written = match self.receipt {
            Some(written) if written.run.ended.is_some() => *written,
            Some(written) if lacks_start => return Some((*written, false)),
            _ => return Some((replayed, lacks_start)),
        };
        let of_events = Substance::of(&replayed);
        let of_receipt = Substance::of(&written);
        if of_events.exceeds(of_receipt) || has_all_events && !of_events.agrees_with(of_receipt) {
            replayed.limits.push(limits::records_disagree());
            return Some((replayed, lacks_start));
        }
        // The events may have rows that the receipt had no room for, and a later detaching.
        let has_more_rows = replayed.denials.len() > written.denials.len()
            || replayed.allowed.len() > written.allowed.len();
        if has_all_events || has_more_rows && !lacks_start {
            return Some((replayed, false));
        }
        Some((written, false))
    }
}
