//! Turns attempts into events. The first attempt of each receipt row is written at once, and
//! repeats in batches. Attempts for which the receipt has no room are only counted.

use std::collections::BTreeMap;
use std::mem;

use fence_core::receipt::{
    Actor, Allowed, Attempt, Body, CommandLine, Denial, DenialKey, Endpoint, Origin, RefusedPath,
    Time, Unrecorded, add, to_json_line,
};

use super::budget::{DenialBudget, Quota};
use super::journal::Journal;
use super::paths::PathRows;
use crate::os::clock;

/// The longest host, detail or path, in bytes: a DNS name with every byte escaped fits.
const MAX_NAME: usize = 1024;
const MAX_COMMANDS: usize = 8;
const MAX_ORIGINS: usize = 32;
const ALLOWED_QUOTA: Quota = Quota::new(5000, 3);

/// The most bytes kept of a command that is recorded only as context, such as a parent process.
pub(super) const CONTEXT_BYTES: usize = 512;

pub(super) struct Aggregate {
    denial_budget: DenialBudget,
    allowed_quota: Quota,
    /// Repeated denials not yet written, by receipt row.
    repeats: BTreeMap<usize, Repeats>,
    /// Allowed traffic not yet written, by receipt row.
    traffic: BTreeMap<usize, Allowed>,
    paths: PathRows,
    pub unrecorded: Unrecorded,
}

/// What is added to a row of allowed traffic.
#[derive(Clone, Copy)]
pub(super) enum Addition<'a> {
    Connection(&'a CommandLine),
    /// The host never accepted a connection that has been added.
    NoAnswer,
    Bytes {
        sent: u64,
        received: u64,
    },
}

struct Repeats {
    count: u64,
    first: Time,
    last: Time,
}

impl Aggregate {
    pub fn new() -> Self {
        Self {
            denial_budget: DenialBudget::new(),
            allowed_quota: ALLOWED_QUOTA,
            repeats: BTreeMap::new(),
            traffic: BTreeMap::new(),
            paths: PathRows::new(),
            unrecorded: Unrecorded::default(),
        }
    }

    /// Returns the attempt's row, if it has one.
    pub fn deny(
        &mut self,
        attempt: Attempt,
        origin: Option<Origin>,
        journal: &mut Journal,
    ) -> Option<usize> {
        let (actor, now) = (attempt.actor, clock::now());
        let key = DenialKey {
            kind: attempt.kind,
            reason: attempt.reason,
            host: attempt.host.map(capped),
            address: attempt.address,
            port: attempt.port,
            protocol: attempt.protocol,
            path: attempt.path.map(capped),
            detail: attempt.detail.map(capped),
            quiet: attempt.quiet,
            command: actor.command.clone(),
            origin,
        };
        if let Some(row) = journal.fold().denial_row(&key) {
            let repeats = self.repeats.entry(row).or_insert(Repeats {
                count: 0,
                first: now,
                last: now,
            });
            repeats.count += 1;
            repeats.last = now;
            return Some(row);
        }
        let Some(quota) = self.denial_budget.admit(&key.command, key.quiet) else {
            self.unrecorded.denials_omitted += 1;
            return None;
        };
        let row = journal.receipt().denials.len();
        let mut denial = first_denial(key, &actor, now);
        denial.explain(&journal.receipt().policy);
        quota.spend(1, journal.write(now, Body::Denial(denial)));
        Some(row)
    }

    pub fn allow(
        &mut self,
        mut endpoint: Endpoint,
        addition: Addition,
        origin: Option<Origin>,
        journal: &mut Journal,
    ) {
        let command = match addition {
            Addition::Connection(command) => Some(command),
            _ => None,
        };
        let (bytes_sent, bytes_received) = match addition {
            Addition::Bytes { sent, received } => (sent, received),
            _ => (0, 0),
        };
        endpoint.host = endpoint.host.map(capped);
        let (row, now) = (journal.fold().allowed_row(&endpoint), clock::now());
        let mut delta = Allowed {
            host: endpoint.host,
            address: endpoint.address,
            port: endpoint.port,
            protocol: endpoint.protocol,
            count: command.is_some().into(),
            unanswered: matches!(addition, Addition::NoAnswer).into(),
            bytes_sent,
            bytes_received,
            commands: Vec::new(),
            more_commands: false,
            origins: Vec::new(),
            first_seen: Some(now),
            last_seen: Some(now),
        };
        if row.is_none() && delta.unanswered > 0 {
            // Its connection has no row either.
            return;
        }
        let has_space = self.allowed_quota.has_space();
        if row.is_none() && !has_space {
            add(&mut self.unrecorded.allowed_omitted, delta.count);
            add(&mut self.unrecorded.bytes_omitted, bytes_sent);
            add(&mut self.unrecorded.bytes_omitted, bytes_received);
            return;
        }
        let known = row.map_or(&[][..], |row| &journal.receipt().allowed[row].commands);
        let new = command
            .map(|command| command.abridged(CONTEXT_BYTES))
            .filter(|command| !known.contains(command));
        match new {
            Some(command) if has_space && known.len() < MAX_COMMANDS => {
                delta.commands.push(command)
            }
            new => delta.more_commands = new.is_some(),
        }
        let known = row.map_or(&[][..], |row| &journal.receipt().allowed[row].origins);
        let has_room = has_space && known.len() < MAX_ORIGINS;
        (delta.origins).extend(origin.filter(|origin| has_room && !known.contains(origin)));
        match row.filter(|_| delta.commands.is_empty() && delta.origins.is_empty()) {
            Some(row) => match self.traffic.get_mut(&row) {
                Some(pending) => pending.absorb(delta),
                None => drop(self.traffic.insert(row, delta)),
            },
            None => {
                let bytes = journal.write(now, Body::Allowed(delta));
                self.allowed_quota.spend(row.is_none().into(), bytes);
            }
        }
    }

    pub fn is_full(&self) -> bool {
        self.denial_budget.is_full() || !self.allowed_quota.has_space()
    }

    /// Makes room in each list that is full, by turning the older half of its rows into counts.
    pub fn summarise(&mut self, journal: &mut Journal) {
        fn median(mut times: Vec<Time>) -> Option<Time> {
            times.sort_unstable();
            times.get(times.len() / 2).copied()
        }
        // What is pending refers to rows by their place, which is about to change.
        self.drain(journal);
        let receipt = journal.receipt();
        let denials = receipt.denials.iter().map(|row| row.last_seen);
        let allowed = receipt.allowed.iter().filter_map(|row| row.last_seen);
        let body = Body::Summarised {
            denials_until: median(denials.collect()).filter(|_| self.denial_budget.is_full()),
            allowed_until: median(allowed.collect()).filter(|_| !self.allowed_quota.has_space()),
        };
        journal.write(clock::now(), body);
        (self.denial_budget, self.allowed_quota) = (DenialBudget::new(), ALLOWED_QUOTA);
        for row in &journal.receipt().denials {
            if let Some(quota) = self.denial_budget.admit(&row.command, row.quiet) {
                quota.spend(1, to_json_line(row).len());
            }
        }
        for row in &journal.receipt().allowed {
            self.allowed_quota.spend(1, to_json_line(row).len());
        }
    }

    pub fn refuse_path(&mut self, mut refused: RefusedPath, journal: &mut Journal) {
        refused.path = capped(refused.path);
        if !self.paths.add(refused, journal) {
            self.unrecorded.refused_paths_omitted += 1;
        }
    }

    pub fn is_pending(&self) -> bool {
        !self.repeats.is_empty()
            || !self.traffic.is_empty()
            || self.paths.is_pending()
            || self.unrecorded != Unrecorded::default()
    }

    /// Writes all pending events, and returns their size in bytes.
    pub fn drain(&mut self, journal: &mut Journal) -> usize {
        let now = clock::now();
        let mut bytes = self.paths.drain(journal);
        for (row, repeats) in mem::take(&mut self.repeats) {
            let denial = Denial {
                count: repeats.count,
                first_seen: repeats.first,
                last_seen: repeats.last,
                ..journal.receipt().denials[row].clone()
            };
            bytes += journal.write(now, Body::Denial(denial));
        }
        for traffic in mem::take(&mut self.traffic).into_values() {
            bytes += journal.write(now, Body::Allowed(traffic));
        }
        if self.is_pending() {
            bytes += journal.write(now, Body::Unrecorded(mem::take(&mut self.unrecorded)));
        }
        bytes
    }
}

fn first_denial(key: DenialKey, actor: &Actor, now: Time) -> Denial {
    Denial {
        kind: key.kind,
        host: key.host,
        address: key.address,
        port: key.port,
        protocol: key.protocol,
        reason: key.reason,
        path: key.path,
        detail: key.detail,
        why: String::new(),
        fix: None,
        quiet: key.quiet,
        command_cut: key.command.is_truncated(),
        command: key.command,
        parents: actor
            .parents
            .iter()
            .map(|p| p.abridged(CONTEXT_BYTES))
            .collect(),
        origin: key.origin,
        pid: actor.pid,
        count: 1,
        first_seen: now,
        last_seen: now,
    }
}

fn capped(mut text: String) -> String {
    if text.len() > MAX_NAME {
        text.truncate(text.floor_char_boundary(MAX_NAME));
        text.push('…');
    }
    text
}
