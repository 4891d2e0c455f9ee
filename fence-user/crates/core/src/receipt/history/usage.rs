//! What runs did with one host and port.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;

use super::destination::Destination;
use crate::origin::Origin;
use crate::receipt::command::CommandLine;
use crate::receipt::denial::Denial;
use crate::receipt::model::add;
use crate::receipt::model::{Allowed, Receipt};
use crate::receipt::time::Time;

const MAX_COMMANDS: usize = 16;
const MAX_ORIGINS: usize = 32;

/// What the runs did with one host and port.
#[derive(Clone, Serialize, JsonSchema)]
pub struct Usage {
    #[serde(flatten)]
    pub destination: Destination,
    #[serde(flatten)]
    pub counts: RunCounts,
    pub connections: u64,
    /// How many of them the host never accepted.
    pub unanswered: u64,
    /// Refused attempts. Under `audit`, those that would have been.
    pub denials: u64,
    pub bytes_sent: u64,
    pub bytes_received: u64,
    pub first_seen: Time,
    pub last_seen: Time,
    /// The run that used it last.
    pub last_run_id: String,
    /// The first 16 that were read.
    pub commands: Vec<CommandLine>,
    /// Others used it too.
    pub more_commands: bool,
    /// Under `fence attach`, the first 32 that were read.
    pub origins: Vec<Origin>,
    /// The runs that used it, by machine.
    pub machines: BTreeMap<String, RunCounts>,
}

/// How many runs reached or tried a host. An audited run can count as both reached and denied.
#[derive(Clone, Copy, Default, Serialize, JsonSchema)]
pub struct RunCounts {
    pub runs: u64,
    pub runs_reached: u64,
    /// Under `audit`, the runs that would have been denied.
    pub runs_denied: u64,
}

impl RunCounts {
    /// Whether it was allowed in every run, and answered in none.
    pub fn is_unanswered(&self) -> bool {
        self.runs_reached == 0 && self.runs_denied == 0
    }

    fn combine(&mut self, other: Self, how: fn(u64, u64) -> u64) {
        self.runs = how(self.runs, other.runs);
        self.runs_reached = how(self.runs_reached, other.runs_reached);
        self.runs_denied = how(self.runs_denied, other.runs_denied);
    }
}

impl Usage {
    pub(super) fn of_denial(row: &Denial, receipt: &Receipt) -> Option<Self> {
        let attempt = &row.attempt;
        let destination = Destination::new(
            attempt.host.as_deref(),
            attempt.address,
            attempt.port,
            attempt.protocol,
        )?;
        let counts = RunCounts {
            runs: 1,
            runs_reached: 0,
            runs_denied: 1,
        };
        Some(Self {
            denials: row.count,
            first_seen: row.first_seen,
            last_seen: row.last_seen,
            commands: vec![row.command.clone()],
            origins: Vec::from_iter(row.origin.clone()),
            ..Self::new(destination, counts, receipt)
        })
    }

    pub(super) fn of_allowed(row: &Allowed, receipt: &Receipt) -> Option<Self> {
        let destination = Destination::new(
            row.host.as_deref(),
            row.address,
            Some(row.port),
            Some(row.protocol),
        )?;
        let counts = RunCounts {
            runs: 1,
            runs_reached: row.is_reached().into(),
            runs_denied: 0,
        };
        Some(Self {
            connections: row.count,
            unanswered: row.unanswered,
            bytes_sent: row.bytes_sent,
            bytes_received: row.bytes_received,
            first_seen: row.first_seen.unwrap_or(receipt.run.started),
            last_seen: row.last_seen.unwrap_or(receipt.run.started),
            commands: row.commands.clone(),
            more_commands: row.more_commands,
            origins: row.origins.clone(),
            ..Self::new(destination, counts, receipt)
        })
    }

    fn new(destination: Destination, counts: RunCounts, receipt: &Receipt) -> Self {
        let machine = receipt.platform.machine.clone();
        Self {
            destination,
            counts,
            connections: 0,
            unanswered: 0,
            denials: 0,
            bytes_sent: 0,
            bytes_received: 0,
            first_seen: receipt.run.started,
            last_seen: receipt.run.started,
            last_run_id: receipt.run.id.clone(),
            commands: Vec::new(),
            more_commands: false,
            origins: Vec::new(),
            machines: BTreeMap::from_iter(machine.map(|machine| (machine, counts))),
        }
    }

    /// Adds the usage of other runs.
    pub(super) fn absorb(&mut self, other: Self) {
        self.combine(other, u64::saturating_add);
    }

    /// Adds other rows of the same run.
    pub(super) fn absorb_rows(&mut self, other: Self) {
        self.combine(other, u64::max);
    }

    /// `count_runs` combines two counts of runs.
    fn combine(&mut self, other: Self, count_runs: fn(u64, u64) -> u64) {
        self.counts.combine(other.counts, count_runs);
        for (machine, counts) in other.machines {
            self.machines
                .entry(machine)
                .or_default()
                .combine(counts, count_runs);
        }
        add(&mut self.connections, other.connections);
        add(&mut self.unanswered, other.unanswered);
        add(&mut self.denials, other.denials);
        add(&mut self.bytes_sent, other.bytes_sent);
        add(&mut self.bytes_received, other.bytes_received);
        self.first_seen = self.first_seen.min(other.first_seen);
        if other.last_seen >= self.last_seen {
            self.last_seen = other.last_seen;
            self.last_run_id = other.last_run_id;
        }
        let all_fitted = extend(&mut self.commands, other.commands, MAX_COMMANDS);
        self.more_commands |= other.more_commands || !all_fitted;
        extend(&mut self.origins, other.origins, MAX_ORIGINS);
    }
}

/// Adds those of `more` that `list` lacks, up to `most` in all. Returns whether all fitted.
fn extend<T: PartialEq>(list: &mut Vec<T>, more: Vec<T>, most: usize) -> bool {
    for item in more {
        if !list.contains(&item) {
            if list.len() >= most {
                return false;
            }
            list.push(item);
        }
    }
    true
}
