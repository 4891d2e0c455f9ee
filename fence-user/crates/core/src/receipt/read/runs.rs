//! The runs of one record, each by itself.

use std::io::BufRead;

use anyhow::Context;

use super::parse::WHAT_A_RECORD_IS;
use super::reader::{Found, ReadFor, Reader};
use crate::printable::printable;
use crate::receipt::model::Receipt;

/// The runs of a record that were kept for display.
pub struct Runs {
    /// The one that started last.
    pub last: Receipt,
    /// Oldest first.
    pub earlier: Vec<Receipt>,
    /// How many there are, with those that were not kept.
    count: usize,
    /// The id of a run that cannot be shown, because its first event is in another file.
    missing_start: Option<String>,
}

/// Collects the runs that started last.
pub struct Latest {
    most: usize,
    kept: Vec<Found>,
    count: usize,
    missing_start: Option<String>,
}

/// Every run of a receipt or an events file.
pub fn parse(input: impl BufRead) -> anyhow::Result<Runs> {
    let mut all = Latest::new(usize::MAX);
    let mut keep = |found| all.add(found);
    let mut reader = Reader::new(ReadFor::Show, &mut keep);
    reader.read(input)?;
    reader.finish();
    all.finish()
}

impl Latest {
    pub fn new(most: usize) -> Self {
        Self {
            most,
            kept: Vec::new(),
            count: 0,
            missing_start: None,
        }
    }

    pub fn add(&mut self, found: Found) {
        if found.lacks_start {
            self.missing_start.get_or_insert(found.receipt.run.id);
            return;
        }
        self.count += 1;
        let key = |found: &Found| (found.receipt.run.started, found.order);
        let place = self.kept.partition_point(|kept| key(kept) < key(&found));
        self.kept.insert(place, found);
        if self.kept.len() > self.most {
            self.kept.remove(0);
        }
    }

    pub fn finish(self) -> anyhow::Result<Runs> {
        let mut earlier = Vec::from_iter(self.kept.into_iter().map(|found| found.receipt));
        let last = earlier.pop().with_context(|| match &self.missing_start {
            Some(id) => format!("it has no `started` event; {}", advice_on_rotation(id)),
            None => format!("it has no `started` event; {WHAT_A_RECORD_IS}"),
        })?;
        Ok(Runs {
            last,
            earlier,
            count: self.count,
            missing_start: self.missing_start,
        })
    }
}

impl Runs {
    /// Notes on the runs that are left out when only the last `shown` are displayed.
    pub fn omissions(&self, shown: usize) -> Vec<String> {
        let mut notes = Vec::new();
        if let Some(id) = &self.missing_start {
            notes.push(format!("left out: {}", advice_on_rotation(id)));
        }
        if shown < self.count
            && let Some(other) = self.earlier.last()
        {
            notes.push(format!(
                "this is the last of {} runs in the record; --merge sums up all, and for another, pipe in its \
                 events alone, as with `grep {} FILE`",
                self.count,
                printable(&other.run.id)
            ));
        }
        notes
    }
}

fn advice_on_rotation(id: &str) -> String {
    format!(
        "run {} began in an earlier file, so join the rotated files: `zcat -f FILE* | fence report -`",
        printable(id)
    )
}
