//! The supervisor's handle on the record.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use fence_core::policy::PolicySummary;
use fence_core::receipt::{
    Actor, Attempt, Body, CommandLine, Credentials, Dns, EndedProcess, Endpoint, ExecId, Exit,
    Grant, Kind, Limit, LimitId, Lookup, MAX_ENTRIES, Mode, Origin, Platform, Push, Receipt,
    RefusedPath, Started, VERSION, add, limits, to_json,
};
use fence_wire::RunId;
use tokio::sync::mpsc::UnboundedReceiver;

use super::aggregate::{Addition, Aggregate, CONTEXT_BYTES};
use super::attribution::{Activity, Attribution};
use super::budget::SummaryBudget;
use super::execs::{Execs, Message};
use super::journal::Journal;
use super::live::Live;
use super::origins::Origins;
use super::outputs::Outputs;
use super::retention;
use super::sink::background;
use super::snapshot::Snapshot;
use crate::os::clock;

/// The shortest time between two batches of repeats, and between two rewrites of the receipt.
const PAUSE: Duration = Duration::from_millis(250);

/// Each byte of repeats written so far lengthens the pause before the next batch by this much.
/// Under a steady flood, the events file then grows only with the square root of time.
const PAUSE_PER_REPEAT_BYTE: Duration = Duration::from_micros(5);

/// Each byte of the receipt lengthens the pause before its next rewrite by this much.
const PAUSE_PER_RECEIPT_BYTE: Duration = Duration::from_micros(2);

const MAX_LOOKUPS: usize = 1000;

/// The most that is kept of the command line of a `fence exec`.
const EXEC_BYTES: usize = 2048;

/// What is known before the command starts.
pub struct Start {
    pub id: RunId,
    pub name: Option<String>,
    pub mode: Mode,
    pub command: CommandLine,
    pub project: Option<String>,
    pub attached_to: Option<String>,
    pub machine: String,
    pub kernel: String,
    pub dns: Dns,
    pub policy: PolicySummary,
    pub credentials: Credentials,
    pub limits: Vec<Limit>,
}

/// A run's closed record.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct Finished {
    pub receipt: Receipt,
    /// Where the receipt is kept.
    pub path: Option<PathBuf>,
    /// One message for each output that could not be written.
    pub problems: Vec<String>,
    /// The rows of `receipt.denials` that were printed on standard error.
    pub announced: Vec<usize>,
}

/// Records one run. Between `start` and `finish` no method fails or waits for a reader.
pub struct Recorder {
    journal: Journal,
    aggregate: Aggregate,
    attribution: Attribution,
    summaries: Option<SummaryBudget>,
    live: Live,
    execs: Execs,
    snapshots: Vec<Snapshot>,
    pruning: Option<JoinHandle<()>>,
    loud: bool,
    repeat_bytes: usize,
    next_batch: Instant,
    /// How many events the receipt on disk reflects.
    saved: u64,
    next_save: Instant,
}

impl Recorder {
    /// Writes the first event and the first receipt. This may start threads.
    pub fn start(start: Start, outputs: Outputs) -> anyhow::Result<Self> {
        let started = Started {
            version: VERSION,
            mode: start.mode,
            name: start.name,
            command: start.command,
            project: start.project,
            attached_to: start.attached_to,
            platform: Platform {
                machine: Some(start.machine),
                os: std::env::consts::OS.to_owned(),
                kernel: start.kernel,
                dns: start.dns,
            },
            policy: start.policy,
            credentials: start.credentials,
            limits: start.limits,
        };
        let mut parts = outputs.begin()?;
        let journal = Journal::start(&start.id, started, parts.sinks);
        let json = to_json(journal.receipt());
        // Only the first receipt file must succeed: the user is given its path, and a second is a
        // copy.
        for (index, snapshot) in parts.snapshots.iter_mut().enumerate() {
            let saved = snapshot.begin(&json);
            if index == 0 {
                saved?;
            }
        }
        let prune =
            |runs: PathBuf| background(move || retention::prune(&runs, jiff::Timestamp::now()));
        let soon = Instant::now() + PAUSE;
        Ok(Self {
            saved: journal.written(),
            journal,
            aggregate: Aggregate::new(),
            attribution: Attribution::default(),
            summaries: None,
            live: Live::new(parts.stderr, start.mode),
            execs: Execs::default(),
            snapshots: parts.snapshots,
            pruning: parts.runs.and_then(|runs| prune(runs).ok()),
            loud: false,
            repeat_bytes: 0,
            next_batch: soon,
            next_save: soon,
        })
    }

    pub fn deny(&mut self, mut attempt: Attempt) {
        attempt.quiet |= attempt.kind == Kind::Inbound;
        self.loud |= !attempt.quiet;
        self.add(Activity::Denied(attempt));
    }

    pub fn connected(&mut self, endpoint: Endpoint, actor: Arc<Actor>) {
        self.add(Activity::Connected(endpoint, actor));
    }

    /// Records that the host never accepted a connection which [`Self::connected`] has recorded.
    pub fn unanswered(&mut self, endpoint: Endpoint, actor: Arc<Actor>) {
        self.add(Activity::Unanswered(endpoint, actor));
    }

    fn add(&mut self, activity: Activity) {
        if let Some((activity, origin)) = self.attribution.attribute(activity) {
            self.add_from(activity, origin);
        }
    }

    fn add_from(&mut self, activity: Activity, origin: Option<Origin>) {
        if self.aggregate.is_full()
            && (self.summaries.as_mut()).is_some_and(|budget| budget.spend(Instant::now()))
        {
            self.aggregate.summarise(&mut self.journal);
            self.live.forget_rows();
        }
        match activity {
            Activity::Denied(attempt) => {
                let (exec, next_row) = (attempt.actor.exec, self.receipt().denials.len());
                if let Some(row) = self.aggregate.deny(attempt, origin, &mut self.journal) {
                    let denial = &self.journal.receipt().denials[row];
                    self.execs.denied(exec, row, denial);
                    if row == next_row {
                        self.live.denial(row, denial);
                    }
                }
            }
            Activity::Connected(endpoint, actor) => {
                let connection = Addition::Connection(&actor.command);
                (self.aggregate).allow(endpoint, connection, origin, &mut self.journal);
            }
            Activity::Unanswered(endpoint, _) => {
                (self.aggregate).allow(endpoint, Addition::NoAnswer, None, &mut self.journal);
            }
        }
    }

    /// From now on, records the origin of each attempt.
    pub fn attribute_with(&mut self, origins: Origins) {
        self.attribution.origins = Some(origins);
    }

    pub fn origins(&mut self) -> Option<&mut Origins> {
        self.attribution.origins.as_mut()
    }

    /// Records the attempts that waited for a container's name and now have it, or with `all` every one.
    pub fn release_waiting(&mut self, all: bool) {
        for (activity, origin) in self.attribution.release(all) {
            self.add_from(activity, origin);
        }
    }

    /// From now on, a full receipt makes room for new rows by turning its oldest into counts.
    pub fn keep_newest(&mut self) {
        self.summaries = Some(SummaryBudget::new(Instant::now()));
    }

    /// Records a query that goes upstream for `host`, a name under a wildcard.
    pub fn sent_upstream(&mut self, host: &str, actor: &Actor) {
        if self.journal.fold().lookup(host).is_some() {
            return;
        }
        if self.has_room_for_lookup() {
            self.write(Body::LookedUp(Lookup {
                unresolved: true,
                ..lookup(host, actor)
            }));
        } else {
            self.aggregate.unrecorded.lookups_omitted += 1;
        }
    }

    pub fn has_resolved(&self, host: &str) -> bool {
        (self.journal.fold().lookup(host)).is_some_and(|lookup| !lookup.unresolved)
    }

    /// Records a lookup of a name that exists, or that a rule names. Returns whether it had room.
    pub fn resolved(&mut self, host: &str, actor: &Actor) -> bool {
        let has_room = self.journal.fold().lookup(host).is_some() || self.has_room_for_lookup();
        if has_room && !self.has_resolved(host) {
            self.write(Body::LookedUp(lookup(host, actor)));
        }
        has_room
    }

    fn has_room_for_lookup(&self) -> bool {
        self.receipt().looked_up.len() < MAX_LOOKUPS
    }

    /// Adds to the bytes of `endpoint`.
    pub fn transferred(&mut self, endpoint: Endpoint, sent: u64, received: u64) {
        if sent > 0 || received > 0 {
            let bytes = Addition::Bytes { sent, received };
            self.aggregate
                .allow(endpoint, bytes, None, &mut self.journal);
        }
    }

    /// Adds to the events that the kernel could not deliver.
    pub fn lost(&mut self, events: u64) {
        self.loud |= events > 0;
        add(&mut self.aggregate.unrecorded.events_lost, events);
    }

    /// Records `limit` unless its id is there already.
    pub fn limit(&mut self, limit: Limit) {
        if !self.has_limit(&limit.id) {
            self.write(Body::Limit(limit));
        }
    }

    /// Like [`Self::limit`], but also prints it on standard error.
    pub fn announce(&mut self, limit: Limit) {
        if !self.has_limit(&limit.id) {
            self.notice(&limit.text);
            self.write(Body::Limit(limit));
        }
    }

    fn has_limit(&self, id: &LimitId) -> bool {
        let limits = &self.journal.receipt().limits;
        limits.iter().any(|known| known.id == *id)
    }

    pub fn reloaded(&mut self, policy: PolicySummary, widened: Vec<String>, narrowed: Vec<String>) {
        self.write(Body::Reloaded {
            policy,
            widened,
            narrowed,
        });
    }

    pub fn granted(&mut self, mut grant: Grant) {
        grant.command = grant.command.map(|it| it.abridged(CONTEXT_BYTES));
        self.write(Body::Granted(grant));
    }

    /// Records a `fence exec`. Returns what it is to print, as that comes.
    pub fn command_started(
        &mut self,
        command: &CommandLine,
        credentials: Credentials,
    ) -> (ExecId, UnboundedReceiver<Message>) {
        let (id @ ExecId(index), messages) = self.execs.start();
        let command = command.abridged(EXEC_BYTES);
        self.write_entry(
            index,
            Body::CommandStarted {
                index,
                command,
                credentials,
            },
        );
        (id, messages)
    }

    /// Also writes the pending repeats, so that the events file has all that the command did.
    pub fn command_ended(&mut self, id @ ExecId(index): ExecId, exit: Exit) {
        self.aggregate.drain(&mut self.journal);
        if self.execs.end(id) && index < MAX_ENTRIES {
            let exit_code = exit.code();
            self.write(Body::CommandEnded { index, exit_code });
        }
    }

    pub fn running_commands(&self) -> Vec<ExecId> {
        self.execs.running()
    }

    pub fn pushed(&mut self, push: Push) {
        self.write_entry(self.journal.receipt().pushes.len(), Body::Pushed(push));
    }

    pub fn refused_path(&mut self, refused: RefusedPath) {
        self.aggregate.refuse_path(refused, &mut self.journal);
    }

    /// Records a process that outlived the command and was ended.
    pub fn ended_process(&mut self, pid: u32, command: CommandLine) {
        let command = command.abridged(CONTEXT_BYTES);
        let entries = self.journal.receipt().ended_processes.len();
        self.write_entry(entries, Body::ProcessEnded(EndedProcess { pid, command }));
    }

    /// Records that a protected path which could not be blocked appeared or changed. The closing
    /// summary warns of it, under `--quiet` too.
    pub fn protected_path_changed(&mut self, path: &Path) {
        let path = path.to_string_lossy().into_owned();
        let known = &self.journal.receipt().protected_paths_changed;
        if !known.contains(&path) {
            self.write_entry(known.len(), Body::ProtectedPathChanged { path });
        }
    }

    /// Puts a line on standard error, unless the run is quiet.
    pub fn notice(&mut self, text: &str) {
        self.live.notice(text);
        self.execs.notify_all(text);
    }

    /// Writes what is due. `Some` asks for another call after that long; `None` means that nothing
    /// is pending.
    pub fn flush(&mut self) -> Option<Duration> {
        self.flush_at(Instant::now())
    }

    pub(super) fn flush_at(&mut self, now: Instant) -> Option<Duration> {
        if self.aggregate.is_pending() && now >= self.next_batch {
            self.repeat_bytes += self.aggregate.drain(&mut self.journal);
            self.next_batch = now + pause(PAUSE_PER_REPEAT_BYTE, self.repeat_bytes);
        }
        self.note_rotation();
        if self.is_unsaved() && now >= self.next_save {
            let json = to_json(self.journal.receipt());
            for snapshot in &mut self.snapshots {
                snapshot.update(&json);
            }
            self.journal.sync();
            self.saved = self.journal.written();
            self.next_save = now + pause(PAUSE_PER_RECEIPT_BYTE, json.len());
        }
        let batch = self.aggregate.is_pending().then_some(self.next_batch);
        let save = self.is_unsaved().then_some(self.next_save);
        let due = batch.into_iter().chain(save).min()?;
        Some(due.saturating_duration_since(now))
    }

    /// Writes the receipt so far without waiting for a pause, to a pipe or terminal too.
    pub fn save_now(&mut self) {
        self.release_waiting(true);
        self.aggregate.drain(&mut self.journal);
        let json = to_json(self.journal.receipt());
        (self.snapshots.iter_mut()).for_each(|snapshot| snapshot.update_even_stream(&json));
        self.journal.sync();
        self.saved = self.journal.written();
    }

    pub fn receipt(&self) -> &Receipt {
        self.journal.receipt()
    }

    /// Whether `--fail-on-deny` applies. A lost event may have been a denial, so it counts.
    pub fn has_loud_denial(&self) -> bool {
        self.loud
    }

    /// Closes the record. Waits briefly for the readers of pipes, as long as they keep reading.
    pub fn finish(mut self, exit: Exit) -> Finished {
        self.release_waiting(true);
        self.aggregate.drain(&mut self.journal);
        self.note_rotation();
        let (exit_code, signal) = (exit.code(), exit.signal());
        self.write(Body::Ended { exit_code, signal });

        let path = self.snapshots.iter().find_map(Snapshot::path);
        let (receipt, mut problems) = (self.journal.receipt(), Vec::new());
        let json = to_json(receipt);
        let snapshots = self.snapshots.into_iter();
        problems.extend(snapshots.filter_map(|snapshot| snapshot.close(receipt, &json)));
        let (receipt, unwritten) = self.journal.close();
        problems.extend(unwritten);
        if let Some(pruning) = self.pruning {
            let _ = pruning.join();
        }
        Finished {
            receipt,
            path,
            problems,
            announced: self.live.close(),
        }
    }

    fn note_rotation(&mut self) {
        match self.journal.take_rotation() {
            None => {}
            Some((path, Ok(()))) => self.limit(limits::record_rotated(&path)),
            Some((_, Err(error))) => self.announce(limits::rotation_failed(&error)),
        }
    }

    fn is_unsaved(&self) -> bool {
        self.saved < self.journal.written()
    }

    fn write_entry(&mut self, entries: usize, body: Body) {
        if entries < MAX_ENTRIES {
            self.write(body);
        } else {
            self.aggregate.unrecorded.entries_omitted += 1;
        }
    }

    fn write(&mut self, body: Body) {
        self.journal.write(clock::now(), body);
    }
}

fn lookup(host: &str, actor: &Actor) -> Lookup {
    Lookup {
        host: host.into(),
        command: actor.command.abridged(CONTEXT_BYTES),
        unresolved: false,
    }
}

fn pause(per_byte: Duration, bytes: usize) -> Duration {
    PAUSE + per_byte * u32::try_from(bytes).unwrap_or(u32::MAX)
}
