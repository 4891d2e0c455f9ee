//! Decides which events a live run writes, within the [`caps`].
//!
//! The first attempt of each row of the receipt is written at once. Repeats wait here until
//! [`Ledger::write_pending`] writes them as one event. What finds no room is only counted.

use std::collections::{BTreeMap, HashMap};
use std::mem;
use std::sync::Arc;

use super::journal::{EventSink, Journal};
use super::quota::{DenialQuotas, Quota};
use crate::origin::Origin;
use crate::policy::{Changes, PolicySummary};
use crate::printable::shorten;
use crate::receipt::caps;
use crate::receipt::command::{CommandLine, ExecId};
use crate::receipt::denial::{Denial, DenialKey, DeniedAttempt};
use crate::receipt::event::{Body, Started, Unrecorded};
use crate::receipt::held::Waiting;
use crate::receipt::json::to_json_line;
use crate::receipt::limits::Limit;
use crate::receipt::model::{
    Allowed, Credentials, EndedProcess, Grant, Lookup, PullRequest, Push, Receipt, Requester,
    Unconfirmed, add,
};
use crate::receipt::paths::RefusedPath;
use crate::receipt::time::Time;
use crate::receipt::types::{Endpoint, Exit};

/// The record of a run that is going on: its receipt so far, and what has yet to be written.
pub struct Ledger<S> {
    journal: Journal<S>,

    denial_quotas: DenialQuotas,
    allowed_quota: Quota,
    path_quota: Quota,
    rows_by_path: HashMap<String, usize>,

    // What has not been written yet, by the place of its row in the receipt.
    pending_denials: BTreeMap<usize, Repeats>,
    pending_traffic: BTreeMap<usize, Allowed>,
    pending_paths: BTreeMap<usize, RefusedPath>,
    pending_counts: Unrecorded,
}

/// Further attempts of a denial that has a row.
struct Repeats {
    count: u64,
    first: Time,
    last: Time,
}

/// Where in the receipt's `denials` an attempt was counted.
#[derive(Clone, Copy)]
pub struct DenialRow {
    pub index: usize,
    /// Whether the attempt is the row's first.
    pub is_new: bool,
}

/// What is added to a row of allowed traffic.
pub enum Traffic {
    Connection {
        command: CommandLine,
        origin: Option<Origin>,
    },
    /// The host never accepted a connection that has been added.
    NoAnswer,
    Bytes {
        sent: u64,
        received: u64,
    },
}

impl<S: EventSink> Ledger<S> {
    /// Writes the first event.
    pub fn start(run_id: String, started: Started, sink: S, now: Time) -> Self {
        Self {
            journal: Journal::start(run_id, started, sink, now),
            denial_quotas: DenialQuotas::new(),
            allowed_quota: Quota::new(caps::ALLOWED),
            path_quota: Quota::new(caps::REFUSED_PATHS),
            rows_by_path: HashMap::new(),
            pending_denials: BTreeMap::new(),
            pending_traffic: BTreeMap::new(),
            pending_paths: BTreeMap::new(),
            pending_counts: Unrecorded::default(),
        }
    }

    /// Returns `None` if the receipt has no room for the attempt, which is then only counted.
    pub fn deny(
        &mut self,
        denied: DeniedAttempt,
        origin: Option<Origin>,
        now: Time,
    ) -> Option<DenialRow> {
        let actor = Arc::clone(&denied.actor);
        let key = DenialKey::new(denied, origin);
        if let Some(index) = self.journal.rows().denial_row(&key) {
            let repeats = self.pending_denials.entry(index).or_insert(Repeats {
                count: 0,
                first: now,
                last: now,
            });
            repeats.count += 1;
            repeats.last = now;
            return Some(DenialRow {
                index,
                is_new: false,
            });
        }
        let Some(quota) = self.denial_quotas.admit(&key.command, key.quiet) else {
            self.pending_counts.denials_omitted += 1;
            return None;
        };
        let index = self.journal.receipt().denials.len();
        let mut denial = Denial::first(key, &actor, now);
        denial.explain(&self.journal.receipt().policy);
        let bytes = self.journal.write(Body::Denial(denial), now);
        quota.spend_row(bytes);
        Some(DenialRow {
            index,
            is_new: true,
        })
    }

    pub fn allow(&mut self, mut endpoint: Endpoint, traffic: Traffic, now: Time) {
        if let Some(host) = &mut endpoint.host {
            *host = shorten(host, caps::NAME).into_owned();
        }
        let row = self.journal.rows().allowed_row(&endpoint);
        let mut added = Allowed::empty(endpoint, now);
        let mut has_new_client = false;
        match traffic {
            Traffic::Connection { command, origin } => {
                added.count = 1;
                has_new_client = self.name_the_client(&mut added, row, &command, origin);
            }
            // Its connection has no row either, and is already counted.
            Traffic::NoAnswer if row.is_none() => return,
            Traffic::NoAnswer => added.unanswered = 1,
            Traffic::Bytes { sent, received } => {
                added.bytes_sent = sent;
                added.bytes_received = received;
            }
        }

        match row {
            None if self.allowed_quota.has_space() => {
                let bytes = self.journal.write(Body::Allowed(added), now);
                self.allowed_quota.spend_row(bytes);
            }
            None => {
                add(&mut self.pending_counts.allowed_omitted, added.count);
                add(&mut self.pending_counts.bytes_omitted, added.bytes_sent);
                add(&mut self.pending_counts.bytes_omitted, added.bytes_received);
            }
            Some(_) if has_new_client => {
                let bytes = self.journal.write(Body::Allowed(added), now);
                self.allowed_quota.spend_bytes(bytes);
            }
            Some(row) => {
                if let Some(pending) = self.pending_traffic.get_mut(&row) {
                    pending.absorb(added);
                } else {
                    self.pending_traffic.insert(row, added);
                }
            }
        }
    }

    /// Puts a connection's command and origin in `added`, if its row has them or has room for them.
    /// Returns whether either is new to the row.
    fn name_the_client(
        &self,
        added: &mut Allowed,
        row: Option<usize>,
        command: &CommandLine,
        origin: Option<Origin>,
    ) -> bool {
        let row = row.map(|row| &self.receipt().allowed[row]);
        let has_space = self.allowed_quota.has_space();
        let mut is_new = false;

        let commands = row.map_or(&[][..], |row| &row.commands);
        let command = command.abridged(caps::OTHER_COMMAND_BYTES);
        let is_known = commands.contains(&command);
        if is_known || has_space && commands.len() < caps::COMMANDS_PER_ALLOWED_ROW {
            added.commands.push(command);
            is_new |= !is_known;
        } else {
            added.more_commands = true;
        }

        let origins = row.map_or(&[][..], |row| &row.origins);
        if let Some(origin) = origin {
            let is_known = origins.contains(&origin);
            if is_known || has_space && origins.len() < caps::ORIGINS_PER_ALLOWED_ROW {
                added.origins.push(origin);
                is_new |= !is_known;
            }
        }
        is_new
    }

    pub fn refuse_path(&mut self, mut refused: RefusedPath, now: Time) {
        refused.path = shorten(&refused.path, caps::NAME).into_owned();
        if let Some(row) = self.journal.rows().path_row(&refused.key()) {
            if let Some(pending) = self.pending_paths.get_mut(&row) {
                pending.absorb(&refused);
            } else {
                self.pending_paths.insert(row, refused);
            }
            return;
        }
        let rows = self.rows_by_path.get(&refused.path).copied().unwrap_or(0);
        if !self.path_quota.has_space() || rows == caps::ROWS_PER_REFUSED_PATH {
            self.pending_counts.refused_paths_omitted += 1;
            return;
        }
        self.rows_by_path.insert(refused.path.clone(), rows + 1);
        let bytes = self.journal.write(Body::RefusedPath(refused), now);
        self.path_quota.spend_row(bytes);
    }

    /// Records a query that goes upstream for `host`, a name under a wildcard.
    pub fn sent_upstream(&mut self, host: &str, command: &CommandLine, now: Time) {
        if self.journal.rows().lookup(host).is_some() {
            return;
        }
        if self.has_room_for_lookup() {
            let lookup = Lookup {
                unresolved: true,
                ..resolved_lookup(host, command)
            };
            self.journal.write(Body::LookedUp(lookup), now);
        } else {
            self.pending_counts.lookups_omitted += 1;
        }
    }

    /// Records a lookup of a name that exists, or that a rule names. Returns whether it had room.
    pub fn resolved(&mut self, host: &str, command: &CommandLine, now: Time) -> bool {
        let has_room = self.journal.rows().lookup(host).is_some() || self.has_room_for_lookup();
        if has_room && !self.has_resolved(host) {
            self.journal
                .write(Body::LookedUp(resolved_lookup(host, command)), now);
        }
        has_room
    }

    pub fn has_resolved(&self, host: &str) -> bool {
        let lookup = self.journal.rows().lookup(host);
        lookup.is_some_and(|lookup| !lookup.unresolved)
    }

    fn has_room_for_lookup(&self) -> bool {
        self.receipt().looked_up.len() < caps::LOOKUPS
    }

    /// Counts events that the kernel could not deliver.
    pub fn lost(&mut self, events: u64) {
        add(&mut self.pending_counts.events_lost, events);
    }

    /// Records `limit`, unless the receipt has one with its id.
    pub fn limit(&mut self, limit: Limit, now: Time) {
        if !self.has_limit(&limit) {
            self.journal.write(Body::Limit(limit), now);
        }
    }

    pub fn has_limit(&self, limit: &Limit) -> bool {
        self.receipt().limit(limit.id.clone()).is_some()
    }

    pub fn reloaded(
        &mut self,
        policy: PolicySummary,
        changes: Changes,
        requested_by: Option<Requester>,
        now: Time,
    ) {
        let reloaded = Body::Reloaded {
            policy,
            widened: changes.widened,
            narrowed: changes.narrowed,
            requested_by,
        };
        self.journal.write(reloaded, now);
    }

    pub fn detached(&mut self, requested_by: Option<Requester>, now: Time) {
        self.journal.write(Body::Detached { requested_by }, now);
    }

    pub fn granted(&mut self, mut grant: Grant, now: Time) {
        if let Some(command) = &mut grant.command {
            *command = command.abridged(caps::OTHER_COMMAND_BYTES);
        }
        self.journal.write(Body::Granted(grant), now);
    }

    pub fn command_started(
        &mut self,
        ExecId(index): ExecId,
        command: &CommandLine,
        credentials: Credentials,
        now: Time,
    ) {
        let command = command.abridged(caps::EXEC_COMMAND_BYTES);
        self.write_entry(
            index,
            Body::CommandStarted {
                index,
                command,
                credentials,
            },
            now,
        );
    }

    pub fn command_ended(&mut self, ExecId(index): ExecId, exit: Exit, now: Time) {
        if index < caps::ENTRIES {
            let exit_code = exit.code();
            self.journal
                .write(Body::CommandEnded { index, exit_code }, now);
        }
    }

    pub fn pushed(&mut self, push: Push, now: Time) {
        if self.receipt().pushes.len() < caps::ENTRIES {
            self.journal.write(Body::Pushed(push), now);
        } else {
            self.pending_counts.pushes_omitted += 1;
        }
    }

    pub fn pull_request(&mut self, opened: PullRequest, now: Time) {
        self.write_entry(
            self.receipt().pull_requests.len(),
            Body::PullRequest(opened),
            now,
        );
    }

    pub fn sending(&mut self, sent: Unconfirmed, now: Time) {
        self.write_entry(self.receipt().unconfirmed.len(), Body::Sending(sent), now);
    }

    pub fn answered(&mut self, number: u64, now: Time) {
        if self
            .receipt()
            .unconfirmed
            .iter()
            .any(|it| it.number == number)
        {
            self.journal.write(Body::Answered { number }, now);
        }
    }

    pub fn process_ended(&mut self, pid: u32, command: &CommandLine, now: Time) {
        let command = command.abridged(caps::OTHER_COMMAND_BYTES);
        let index = self.receipt().ended_processes.len();
        self.write_entry(
            index,
            Body::ProcessEnded(EndedProcess { pid, command }),
            now,
        );
    }

    pub fn protected_path_changed(&mut self, path: String, now: Time) {
        let known = &self.receipt().protected_paths_changed;
        if !known.contains(&path) {
            self.write_entry(known.len(), Body::ProtectedPathChanged { path }, now);
        }
    }

    pub fn held(&mut self, waiting: &Waiting, now: Time) {
        for change in &waiting.first {
            self.journal.write(Body::Held(change.clone()), now);
        }
        self.pending_counts.entries_omitted += (waiting.paths - waiting.first.len()) as u64;
    }

    /// Writes the entry at `index` of one of the receipt's short lists, or counts it if that is full.
    fn write_entry(&mut self, index: usize, entry: Body, now: Time) {
        if index < caps::ENTRIES {
            self.journal.write(entry, now);
        } else {
            self.pending_counts.entries_omitted += 1;
        }
    }

    /// Whether `denials` or `allowed` has no room for another row.
    pub fn is_full(&self) -> bool {
        self.denial_quotas.is_full() || !self.allowed_quota.has_space()
    }

    /// Makes room in each list that is full, by turning the older half of its rows into counts.
    pub fn summarise(&mut self, now: Time) {
        // What is pending refers to rows by their place, which is about to change.
        self.write_pending(now);

        let mut denials_until = None;
        if self.denial_quotas.is_full() {
            denials_until = median(self.receipt().denials.iter().map(|row| row.last_seen));
        }
        let mut allowed_until = None;
        if !self.allowed_quota.has_space() {
            allowed_until = median(
                self.receipt()
                    .allowed
                    .iter()
                    .filter_map(|row| row.last_seen),
            );
        }
        self.journal.write(
            Body::Summarised {
                denials_until,
                allowed_until,
            },
            now,
        );

        // Count the rows that are left against fresh quotas.
        self.denial_quotas = DenialQuotas::new();
        for row in &self.journal.receipt().denials {
            if let Some(quota) = self.denial_quotas.admit(&row.command, row.quiet) {
                quota.spend_row(to_json_line(row).len());
            }
        }
        self.allowed_quota = Quota::new(caps::ALLOWED);
        for row in &self.journal.receipt().allowed {
            self.allowed_quota.spend_row(to_json_line(row).len());
        }
    }

    pub fn has_pending(&self) -> bool {
        !self.pending_denials.is_empty()
            || !self.pending_traffic.is_empty()
            || !self.pending_paths.is_empty()
            || self.pending_counts != Unrecorded::default()
    }

    /// Writes all repeats and counts that are pending, and returns the size of their events.
    pub fn write_pending(&mut self, now: Time) -> usize {
        let mut bytes = 0;
        for refused in mem::take(&mut self.pending_paths).into_values() {
            bytes += self.journal.write(Body::RefusedPath(refused), now);
        }
        for (row, repeats) in mem::take(&mut self.pending_denials) {
            let denial = Denial {
                count: repeats.count,
                first_seen: repeats.first,
                last_seen: repeats.last,
                ..self.receipt().denials[row].clone()
            };
            bytes += self.journal.write(Body::Denial(denial), now);
        }
        for (row, mut traffic) in mem::take(&mut self.pending_traffic) {
            // Bytes are counted for all of a row's clients together. An event must name them, since
            // a log rotation or a collector may part it from the earlier ones.
            if traffic.count == 0 {
                let row = &self.receipt().allowed[row];
                traffic.commands.clone_from(&row.commands);
                traffic.origins.clone_from(&row.origins);
            }
            bytes += self.journal.write(Body::Allowed(traffic), now);
        }
        let counts = mem::take(&mut self.pending_counts);
        if counts != Unrecorded::default() {
            bytes += self.journal.write(Body::Unrecorded(counts), now);
        }
        bytes
    }

    /// Writes what is pending and the last event. Returns the final receipt, and the sink to close.
    pub fn end(mut self, exit: Exit, now: Time) -> (Receipt, S) {
        self.write_pending(now);
        let ended = Body::Ended {
            exit_code: exit.code(),
            signal: exit.signal(),
        };
        self.journal.write(ended, now);
        self.journal.close()
    }

    /// The receipt of the events that have been written.
    pub fn receipt(&self) -> &Receipt {
        self.journal.receipt()
    }

    pub fn events_written(&self) -> u64 {
        self.journal.events_written()
    }

    pub fn sink(&mut self) -> &mut S {
        &mut self.journal.sink
    }
}

fn resolved_lookup(host: &str, command: &CommandLine) -> Lookup {
    Lookup {
        host: host.into(),
        command: command.abridged(caps::OTHER_COMMAND_BYTES),
        unresolved: false,
    }
}

fn median(times: impl Iterator<Item = Time>) -> Option<Time> {
    let mut times = Vec::from_iter(times);
    times.sort_unstable();
    times.get(times.len() / 2).copied()
}
