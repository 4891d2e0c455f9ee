//! In an audit a command looks a name up, and then goes on to connect. Together they are one attempt.

use std::collections::HashMap;

use super::command::CommandLine;
use super::denial::{Denial, Kind};
use super::model::Receipt;
use super::types::Mode;
use crate::origin::Origin;

/// What a lookup and its connection have in common: the name, the command, its origin and the reason.
type Purpose<'a> = (
    &'a Option<String>,
    &'a CommandLine,
    &'a Option<Origin>,
    &'a String,
);

/// The first audited connection for each purpose.
pub struct AuditedLookups<'a>(HashMap<Purpose<'a>, &'a Denial>);

impl<'a> AuditedLookups<'a> {
    pub fn of(receipt: &'a Receipt) -> Self {
        let mut connections = HashMap::new();
        for row in &receipt.denials {
            let is_audited = receipt.mode == Mode::Audit || row.attempt.audited;
            if is_audited && row.attempt.kind == Kind::Connect {
                connections.entry(purpose(row)).or_insert(row);
            }
        }
        Self(connections)
    }

    /// If `row` is a lookup that led to a connection, the row of that connection.
    pub fn connection_after(&self, row: &'a Denial) -> Option<&'a Denial> {
        if row.attempt.kind != Kind::Dns {
            return None;
        }
        self.0.get(&purpose(row)).copied()
    }
}

impl Receipt {
    /// The refused attempts, less the quiet ones. An audited lookup counts as part of its connection.
    pub fn loud_attempts(&self) -> u64 {
        let lookups = AuditedLookups::of(self);
        let loud = self.denials.iter().filter(|denial| !denial.quiet);
        loud.filter(|denial| lookups.connection_after(denial).is_none())
            .fold(self.denials_omitted, |sum, it| sum.saturating_add(it.count))
    }
}

fn purpose(row: &Denial) -> Purpose<'_> {
    (&row.attempt.host, &row.command, &row.origin, &row.why)
}
