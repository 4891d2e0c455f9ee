//! Reads runs from any number of records, and hands over each as soon as it is whole. Its memory
//! therefore does not grow with the size of a file.

use std::collections::{HashMap, HashSet};
use std::hash::BuildHasher;
use std::io::BufRead;

use anyhow::ensure;

use super::parse::{Entry, entries};
use super::replay::{Beginning, Replay};
use crate::receipt::event::{Body, Event};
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

pub struct Reader<'a> {
    purpose: ReadFor,
    each: &'a mut dyn FnMut(Found),
    /// The runs that may have more to come.
    open: HashMap<String, OpenRun>,
    /// The runs that have been handed over. A randomly keyed hash of each id takes less memory than the id.
    closed: HashSet<u64>,
    /// How many receipts and events have been read.
    seen: usize,
}

#[derive(Default)]
struct OpenRun {
    order: usize,
    events: Replay,
    /// A receipt that is unfinished or lacks rows. It is used only if the run's events do not come.
    receipt: Option<Box<Receipt>>,
}

impl<'a> Reader<'a> {
    pub fn new(purpose: ReadFor, each: &'a mut dyn FnMut(Found)) -> Self {
        Self {
            purpose,
            each,
            open: HashMap::new(),
            closed: HashSet::new(),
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

    /// Whether the run has been handed over, so that no other record of it need be read.
    pub fn is_closed(&self, id: &str) -> bool {
        self.closed.contains(&self.closed.hasher().hash_one(id))
    }

    /// Hands over the runs that are unfinished or have gaps.
    pub fn finish(mut self) {
        let mut open = Vec::from_iter(std::mem::take(&mut self.open));
        open.sort_by_key(|(_, run)| run.order);
        for (id, run) in open {
            self.close(&id, run);
        }
    }

    fn add_receipt(&mut self, receipt: Receipt) {
        let id = receipt.run.id.clone();
        let is_merged = self.purpose == ReadFor::Merge;
        if is_merged && self.is_closed(&id) {
            return;
        }
        let may_lack_rows = receipt.run.attached_to.is_some()
            && (receipt.denials_omitted > 0 || receipt.allowed_omitted > 0);
        // The receipt of a run that goes on is behind its events.
        let is_final = receipt.run.ended.is_some() && !(is_merged && may_lack_rows);
        self.open_run(&id).receipt = Some(Box::new(receipt));
        if is_final && let Some(run) = self.open.remove(&id) {
            let events = Replay::default();
            self.close(&id, OpenRun { events, ..run });
        }
    }

    fn add_event(&mut self, mut event: Event) {
        let id = event.run_id.clone();
        if self.is_closed(&id) {
            return;
        }
        if self.purpose == ReadFor::Merge && matches!(event.body, Body::Summarised { .. }) {
            event.body = Body::Unknown;
        }
        let events = &mut self.open_run(&id).events;
        events.add(event);
        if events.is_whole()
            && let Some(run) = self.open.remove(&id)
        {
            self.close(&id, run);
        }
    }

    fn open_run(&mut self, id: &str) -> &mut OpenRun {
        self.seen += 1;
        self.open.entry(id.to_owned()).or_insert_with(|| OpenRun {
            order: self.seen,
            ..OpenRun::default()
        })
    }

    fn close(&mut self, id: &str, run: OpenRun) {
        self.closed.insert(self.closed.hasher().hash_one(id));
        let (mut receipt, lacks_start) = match (run.events.finish(id), run.receipt) {
            (None | Some((_, Beginning::Missing)), Some(receipt)) => (*receipt, false),
            (Some((receipt, beginning)), _) => (receipt, beginning == Beginning::Missing),
            (None, None) => return,
        };
        for denial in receipt.denials.iter_mut().filter(|it| it.why.is_empty()) {
            denial.explain(&receipt.policy);
        }
        (self.each)(Found {
            receipt,
            order: run.order,
            lacks_start,
        });
    }
}
