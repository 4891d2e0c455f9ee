//! Builds a receipt by applying a run's events in order.
//!
//! A live run and the reader of an events file both use it, so the file always gives the run's receipt.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use super::caps;
use super::denial::{Denial, DenialKey};
use super::event::{Body, Started};
use super::limits::LimitId;
use super::model::{Allowed, Command, Detached, Grant, Lookup, Receipt, Reload, Run, add};
use super::paths::{PathKey, RefusedPath};
use super::time::Time;
use super::types::{Dns, Endpoint};

pub(super) struct ReceiptBuilder {
    receipt: Receipt,
    /// The row in `commands` of each running command, by its index. The two differ if events are missing.
    command_rows: HashMap<usize, usize>,
    // The place of each row in its list, by its key.
    denial_rows: HashMap<DenialKey, usize>,
    allowed_rows: HashMap<Endpoint, usize>,
    path_rows: HashMap<PathKey, usize>,
    lookup_rows: HashMap<String, usize>,
}

impl ReceiptBuilder {
    pub fn new(id: String, time: Time, started: Started) -> Self {
        let receipt = Receipt {
            version: started.version,
            mode: started.mode,
            run: Run {
                id,
                name: started.name,
                uid: started.uid,
                commit: started.commit,
                command_cut: started.command.is_truncated(),
                command: started.command,
                project: started.project,
                attached_to: started.attached_to,
                started: time,
                ended: None,
                exit_code: None,
                signal: None,
            },
            commands: Vec::new(),
            platform: started.platform,
            policy: started.policy,
            credentials: started.credentials,
            denials: Vec::new(),
            allowed: Vec::new(),
            pushes: Vec::new(),
            pushes_omitted: 0,
            pull_requests: Vec::new(),
            unconfirmed: Vec::new(),
            looked_up: Vec::new(),
            lookups_omitted: 0,
            events_lost: 0,
            denials_omitted: 0,
            allowed_omitted: 0,
            bytes_omitted: 0,
            refused_paths: Vec::new(),
            refused_paths_omitted: 0,
            grants: Vec::new(),
            reloads: Vec::new(),
            detached: None,
            ended_processes: Vec::new(),
            protected_paths_changed: Vec::new(),
            held: Vec::new(),
            entries_omitted: 0,
            limits: started.limits,
        };
        Self {
            receipt,
            command_rows: HashMap::new(),
            denial_rows: HashMap::new(),
            allowed_rows: HashMap::new(),
            path_rows: HashMap::new(),
            lookup_rows: HashMap::new(),
        }
    }

    pub fn apply(&mut self, time: Time, body: Body) {
        let receipt = &mut self.receipt;
        match body {
            Body::CommandStarted {
                index,
                command,
                credentials,
            } => {
                receipt.credentials.extend(credentials);
                self.command_rows.insert(index, receipt.commands.len());
                receipt.commands.push(Command {
                    command,
                    started: time,
                    ended: None,
                    exit_code: None,
                });
            }
            Body::CommandEnded { index, exit_code } => {
                if let Some(row) = self.command_rows.remove(&index) {
                    let command = &mut receipt.commands[row];
                    command.ended = Some(time);
                    command.exit_code = Some(exit_code);
                }
            }
            Body::Denial(denial) => self.add_denial(denial),
            Body::Allowed(allowed) => self.add_allowed(allowed),
            Body::Pushed(push) => receipt.pushes.push(push),
            Body::PullRequest(opened) => receipt.pull_requests.push(opened),
            Body::Sending(sent) => receipt.unconfirmed.push(sent),
            Body::Answered { number } => receipt.unconfirmed.retain(|it| it.number != number),
            Body::LookedUp(lookup) => self.add_lookup(lookup),
            Body::Unrecorded(more) => {
                add(&mut receipt.events_lost, more.events_lost);
                add(&mut receipt.denials_omitted, more.denials_omitted);
                add(&mut receipt.allowed_omitted, more.allowed_omitted);
                add(&mut receipt.bytes_omitted, more.bytes_omitted);
                add(&mut receipt.entries_omitted, more.entries_omitted);
                add(&mut receipt.lookups_omitted, more.lookups_omitted);
                add(&mut receipt.pushes_omitted, more.pushes_omitted);
                add(
                    &mut receipt.refused_paths_omitted,
                    more.refused_paths_omitted,
                );
            }
            Body::Summarised {
                denials_until,
                allowed_until,
            } => self.summarise(denials_until, allowed_until),
            Body::Limit(limit) => {
                // This is known only once the programs are attached, which is after the first event.
                if limit.id == LimitId::EarlierConnections {
                    receipt.platform.dns = Dns::Partial;
                }
                receipt.limits.push(limit);
            }
            Body::Reloaded {
                policy,
                widened,
                narrowed,
                requested_by,
            } => {
                receipt.policy = policy;
                if receipt.reloads.len() == caps::ENTRIES {
                    receipt.reloads.remove(0);
                    add(&mut receipt.entries_omitted, 1);
                }
                receipt.reloads.push(Reload {
                    time,
                    widened,
                    narrowed,
                    requested_by,
                });
            }
            Body::Detached { requested_by } => {
                receipt.detached = Some(Detached { time, requested_by })
            }
            Body::Granted(grant) => self.add_grant(grant),
            Body::RefusedPath(refused) => self.add_refused_path(refused),
            Body::ProcessEnded(process) => receipt.ended_processes.push(process),
            Body::ProtectedPathChanged { path } => receipt.protected_paths_changed.push(path),
            Body::Held(change) => receipt.held.push(change),
            Body::Ended { exit_code, signal } => {
                receipt.run.ended = Some(time);
                receipt.run.exit_code = Some(exit_code);
                receipt.run.signal = signal;
            }
            Body::Started(_) | Body::Resumed(_) | Body::Unknown => {}
        }
    }

    fn add_denial(&mut self, denial: Denial) {
        let rows = &mut self.receipt.denials;
        match self.denial_rows.entry(denial.key()) {
            Entry::Vacant(entry) => {
                entry.insert(rows.len());
                rows.push(denial);
            }
            Entry::Occupied(entry) => {
                let row = &mut rows[*entry.get()];
                add(&mut row.count, denial.count);
                row.last_seen = row.last_seen.max(denial.last_seen);
            }
        }
    }

    fn add_allowed(&mut self, allowed: Allowed) {
        let rows = &mut self.receipt.allowed;
        match self.allowed_rows.entry(allowed.endpoint()) {
            Entry::Vacant(entry) => {
                entry.insert(rows.len());
                rows.push(allowed);
            }
            Entry::Occupied(entry) => rows[*entry.get()].absorb(allowed),
        }
    }

    fn add_lookup(&mut self, lookup: Lookup) {
        let rows = &mut self.receipt.looked_up;
        match self.lookup_rows.entry(lookup.host.clone()) {
            Entry::Vacant(entry) => {
                entry.insert(rows.len());
                rows.push(lookup);
            }
            Entry::Occupied(entry) => rows[*entry.get()].unresolved &= lookup.unresolved,
        }
    }

    fn summarise(&mut self, denials_until: Option<Time>, allowed_until: Option<Time>) {
        self.denial_rows.clear();
        for denial in std::mem::take(&mut self.receipt.denials) {
            if denials_until.is_some_and(|until| denial.last_seen <= until) {
                add(&mut self.receipt.denials_omitted, denial.count);
            } else {
                self.add_denial(denial);
            }
        }
        self.allowed_rows.clear();
        for allowed in std::mem::take(&mut self.receipt.allowed) {
            if allowed_until.is_some() && allowed.last_seen <= allowed_until {
                self.receipt.count_as_omitted(&allowed);
            } else {
                self.add_allowed(allowed);
            }
        }
    }

    fn add_grant(&mut self, grant: Grant) {
        let receipt = &mut self.receipt;
        if !receipt.policy.allow.contains(&grant.rule) {
            receipt.policy.allow.push(grant.rule.clone());
            if receipt.policy.digest.is_some() {
                receipt.policy.update_digest();
            }
        }
        if receipt.grants.len() < caps::ENTRIES {
            receipt.grants.push(grant);
        } else {
            add(&mut receipt.entries_omitted, 1);
        }
    }

    fn add_refused_path(&mut self, refused: RefusedPath) {
        let rows = &mut self.receipt.refused_paths;
        match self.path_rows.entry(refused.key()) {
            Entry::Vacant(entry) => {
                entry.insert(rows.len());
                rows.push(refused);
            }
            Entry::Occupied(entry) => rows[*entry.get()].absorb(&refused),
        }
    }

    pub fn lookup(&self, host: &str) -> Option<&Lookup> {
        let row = *self.lookup_rows.get(host)?;
        Some(&self.receipt.looked_up[row])
    }

    pub fn path_row(&self, key: &PathKey) -> Option<usize> {
        self.path_rows.get(key).copied()
    }

    pub fn denial_row(&self, key: &DenialKey) -> Option<usize> {
        self.denial_rows.get(key).copied()
    }

    pub fn allowed_row(&self, endpoint: &Endpoint) -> Option<usize> {
        self.allowed_rows.get(endpoint).copied()
    }

    pub fn receipt(&self) -> &Receipt {
        &self.receipt
    }

    pub fn into_receipt(self) -> Receipt {
        self.receipt
    }
}
