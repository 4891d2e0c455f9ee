//! Records one run: passes what happens to the ledger with the time and its origin, prints what the
//! user should see at once, and saves the receipt as it grows.

use std::path::Path;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use fence_common::coverage::CgroupId;
use fence_core::policy::{Changes, PolicySummary};
use fence_core::receipt::{
    Actor, CommandLine, Credentials, DeniedAttempt, Dns, Endpoint, ExecId, Exit, Finished, Grant,
    Kind, Ledger, Limit, Mode, Origin, Platform, PullRequest, Push, Receipt, RefusedPath,
    Requester, Started, SummaryQuota, Traffic, Unconfirmed, VERSION, Waiting, limits, to_json,
};
use fence_core::warning::Warning;
use fence_wire::RunId;
use tokio::sync::mpsc::UnboundedReceiver;

use super::attribution::{Activity, Attribution};
use super::ci::CiMachine;
use super::console::Console;
use super::execs::{Execs, Message};
use super::inner_runs::{DenialOwner, InnerRuns};
use super::origins::Origins;
use super::output::{EventsFiles, Outputs, ReceiptFile, Rotation};
use super::tally::Tally;
use super::warnings::HeldWarnings;
use crate::os::clock;

/// The shortest time between two batches of repeats, and between two rewrites of the receipt.
const PAUSE: Duration = Duration::from_millis(250);
/// How often to look for the new events file while a rotation is being followed.
const ROTATION_POLL: Duration = Duration::from_millis(5);

/// Each byte of repeats written so far lengthens the pause before the next batch by this much.
/// Under a steady flood, the events file then grows only with the square root of time.
const PAUSE_PER_REPEAT_BYTE: Duration = Duration::from_micros(5);

/// Each byte of the receipt lengthens the pause before its next rewrite by this much.
const PAUSE_PER_RECEIPT_BYTE: Duration = Duration::from_micros(2);

/// What is known before the command starts.
pub struct Start {
    pub id: RunId,
    pub name: Option<String>,
    pub uid: u32,
    pub commit: Option<String>,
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

/// Between `start` and `finish`, no method fails or waits for a reader.
pub struct Recorder {
    attribution: Attribution,
    ledger: Ledger<EventsFiles>,
    /// `Some` if a full receipt summarises its oldest rows to make room.
    summaries: Option<SummaryQuota>,
    has_loud_denial: bool,
    waiting: Waiting,
    /// Only `fence attach` fills these two.
    pub inner_runs: InnerRuns,
    pub tally: Tally,

    console: Console,
    execs: Execs,
    until_the_end: HeldWarnings,

    /// The size of the batches of repeats so far.
    repeat_bytes: usize,
    next_batch: Instant,

    receipt_files: Vec<ReceiptFile>,
    /// How many events the receipt on disk reflects.
    events_saved: u64,
    next_save: Instant,
    pruning: Option<JoinHandle<()>>,
}

impl Recorder {
    /// Writes the first event and the first receipt. This may start threads.
    pub fn start(start: Start, outputs: Outputs) -> anyhow::Result<Self> {
        let started = Started {
            version: VERSION,
            mode: start.mode,
            name: start.name,
            uid: Some(start.uid),
            commit: start.commit,
            command: start.command,
            project: start.project,
            attached_to: start.attached_to,
            platform: Platform {
                machine: Some(start.machine),
                fence: Some(fence_wire::helper::VERSION.into()),
                os: std::env::consts::OS.to_owned(),
                kernel: start.kernel,
                dns: start.dns,
            },
            policy: start.policy,
            credentials: start.credentials,
            limits: start.limits,
        };
        let mut writers = outputs.begin(start.mode)?;
        let mut console = Console::new(writers.stderr, start.mode);
        if writers.events.has_journal() {
            console.leave_denials_to_journal();
        }
        let ledger = Ledger::start(start.id.to_string(), started, writers.events, clock::now());
        let json = to_json(ledger.receipt());
        // Only the first receipt file must succeed: the user is given its path, and a second is a
        // copy.
        if let Some((first, copies)) = writers.receipts.split_first_mut() {
            first.begin(&json)?;
            for copy in copies {
                let _ = copy.begin(&json);
            }
        }
        let soon = Instant::now() + PAUSE;
        Ok(Self {
            attribution: Attribution::default(),
            events_saved: ledger.events_written(),
            ledger,
            summaries: None,
            has_loud_denial: false,
            waiting: Waiting::default(),
            inner_runs: InnerRuns::default(),
            tally: Tally::default(),
            console,
            execs: Execs::default(),
            until_the_end: HeldWarnings::default(),
            repeat_bytes: 0,
            next_batch: soon,
            receipt_files: writers.receipts,
            next_save: soon,
            pruning: writers.pruning,
        })
    }

    /// From now on, records the origin of each attempt.
    pub fn attribute_with(&mut self, origins: Origins) {
        self.attribution.origins = Some(origins);
        self.console.renew_caps();
    }

    pub fn cover_ci_job(&mut self, machine: CiMachine) {
        self.attribution.ci = Some(machine);
    }

    /// Records it if `arguments`, which a process has executed, cannot work under a CI job's lockdown.
    pub fn note_program(&mut self, arguments: &[u8], cgroup: CgroupId) {
        let Attribution {
            ci: Some(ci),
            origins: Some(origins),
            ..
        } = &mut self.attribution
        else {
            return;
        };
        if let Some(program) = ci.taken_program(arguments)
            && origins.of(cgroup).as_ref() == Some(&ci.runner)
        {
            self.limit(limits::lockdown_met(program));
        }
    }

    /// From now on, a full receipt makes room for new rows by turning its oldest into counts.
    pub fn keep_newest(&mut self) {
        self.summaries = Some(SummaryQuota::new(Instant::now()));
    }

    /// Every denial comes here, whether the kernel, the resolver, the proxy or a route refused it.
    pub fn deny(&mut self, mut denied: DeniedAttempt) {
        // A caller from the network is not the job's doing.
        denied.quiet |= denied.attempt.kind == Kind::Inbound;
        denied.quiet |= self.attribution.is_background(&denied);
        self.has_loud_denial |= !denied.quiet;
        if let Some(origins) = &mut self.attribution.origins
            && !denied.attempt.audited
        {
            let job = origins.job(denied.actor.cgroup);
            let owner = job.map_or(DenialOwner::Process(denied.actor.pid), DenialOwner::Job);
            self.inner_runs
                .add(owner, &denied, clock::monotonic().as_millis() as u64);
        }
        self.record_or_queue(Activity::Denied(denied));
    }

    pub fn connected(&mut self, endpoint: Endpoint, actor: Arc<Actor>) {
        self.record_or_queue(Activity::Connected(endpoint, actor));
    }

    /// Records that the host never accepted a connection which [`Self::connected`] has recorded.
    pub fn unanswered(&mut self, endpoint: Endpoint, actor: Arc<Actor>) {
        self.record_or_queue(Activity::Unanswered(endpoint, actor));
    }

    /// Records the queued attempts whose container's name is now known.
    pub fn record_named(&mut self) {
        for activity in self.attribution.take_queue() {
            self.record_or_queue(activity);
        }
    }

    /// Records the whole queue. A container that still has no name goes by its id.
    fn record_all_queued(&mut self) {
        for activity in self.attribution.take_queue() {
            self.record(activity);
        }
    }

    fn record_or_queue(&mut self, activity: Activity) {
        if self.attribution.must_wait(&activity) {
            self.attribution.queue(activity);
        } else {
            self.record(activity);
        }
    }

    fn record(&mut self, activity: Activity) {
        self.summarise_if_full();
        let origin = self.attribution.origin_of(&activity);
        match activity {
            Activity::Denied(denied) => self.record_denial(denied, origin),
            Activity::Connected(endpoint, actor) => {
                let command = actor.command.clone();
                self.ledger.allow(
                    endpoint,
                    Traffic::Connection { command, origin },
                    clock::now(),
                );
            }
            Activity::Unanswered(endpoint, _) => {
                self.ledger.allow(endpoint, Traffic::NoAnswer, clock::now())
            }
        }
    }

    fn record_denial(&mut self, denied: DeniedAttempt, origin: Option<Origin>) {
        let exec = denied.actor.exec;
        if !denied.quiet && self.attribution.origins.is_some() {
            self.tally.add(origin.as_ref());
        }
        let Some(row) = self.ledger.deny(denied, origin, clock::now()) else {
            return;
        };
        let denial = &self.ledger.receipt().denials[row.index];
        self.execs.denied(exec, row.index, denial);
        if row.is_new {
            self.console.denial(row.index, denial);
        }
    }

    fn summarise_if_full(&mut self) {
        if let Some(summaries) = &mut self.summaries
            && self.ledger.is_full()
            && summaries.spend(Instant::now())
        {
            self.ledger.summarise(clock::now());
            self.console.forget_rows();
        }
    }

    pub fn origins(&mut self) -> Option<&mut Origins> {
        self.attribution.origins.as_mut()
    }

    /// Adds to the bytes of `endpoint`.
    pub fn transferred(&mut self, endpoint: Endpoint, sent: u64, received: u64) {
        if sent > 0 || received > 0 {
            self.ledger
                .allow(endpoint, Traffic::Bytes { sent, received }, clock::now());
        }
    }

    /// Records a query that goes upstream for `host`, a name under a wildcard.
    pub fn sent_upstream(&mut self, host: &str, actor: &Actor) {
        self.ledger
            .sent_upstream(host, &actor.command, clock::now());
    }

    /// Records a lookup of a name that exists, or that a rule names. Returns whether it had room.
    pub fn resolved(&mut self, host: &str, actor: &Actor) -> bool {
        self.ledger.resolved(host, &actor.command, clock::now())
    }

    pub fn has_resolved(&self, host: &str) -> bool {
        self.ledger.has_resolved(host)
    }

    /// Adds to the events that the kernel could not deliver.
    pub fn lost(&mut self, events: u64) {
        self.has_loud_denial |= events > 0;
        self.ledger.lost(events);
    }

    /// Records `limit` without printing it, unless the receipt has one with its id.
    pub fn limit(&mut self, limit: Limit) {
        self.ledger.limit(limit, clock::now());
    }

    /// Every warning of a run that has begun comes here.
    pub fn warn(&mut self, warning: Warning) {
        match warning {
            Warning::Notice(text) => self.print_notice(&text),
            Warning::Limit(limit) => {
                if !self.ledger.has_limit(&limit) {
                    self.print_notice(&limit.text);
                    self.limit(limit);
                }
            }
            Warning::SetUp(_) | Warning::Problem(_) => self.until_the_end.print_or_hold(warning),
        }
    }

    fn print_notice(&mut self, text: &str) {
        self.console.notice(text);
        self.execs.notify_all(text);
    }

    pub fn reloaded(&mut self, policy: PolicySummary, changes: Changes, by: Option<Requester>) {
        self.ledger.reloaded(policy, changes, by, clock::now());
    }

    pub fn detached(&mut self, by: Option<Requester>) {
        self.ledger.detached(by, clock::now());
    }

    pub fn granted(&mut self, grant: Grant) {
        self.ledger.granted(grant, clock::now());
    }

    /// Records a `fence exec`. Returns its id, and a queue of what it is to print.
    pub fn command_started(
        &mut self,
        command: &CommandLine,
        credentials: Credentials,
    ) -> (ExecId, UnboundedReceiver<Message>) {
        let (id, messages) = self.execs.start();
        self.ledger
            .command_started(id, command, credentials, clock::now());
        (id, messages)
    }

    /// Also writes the pending repeats, so that the events file has all that the command did.
    pub fn command_ended(&mut self, id: ExecId, exit: Exit) {
        self.ledger.write_pending(clock::now());
        if self.execs.end(id) {
            self.ledger.command_ended(id, exit, clock::now());
        }
    }

    pub fn running_commands(&self) -> Vec<ExecId> {
        self.execs.running()
    }

    pub fn pull_request(&mut self, opened: PullRequest) {
        self.ledger.pull_request(opened, clock::now());
    }

    /// It is on record when this returns, so that a kill cannot lose it.
    pub fn sending(&mut self, sent: Unconfirmed) {
        self.ledger.sending(sent, clock::now());
        self.save(ReceiptFile::update);
    }

    pub fn answered(&mut self, number: u64) {
        self.ledger.answered(number, clock::now());
    }

    pub fn pushed(&mut self, push: Push) {
        self.ledger.pushed(push, clock::now());
    }

    pub fn refused_path(&mut self, refused: RefusedPath) {
        self.ledger.refuse_path(refused, clock::now());
    }

    /// Records a process that outlived the command and was ended.
    pub fn ended_process(&mut self, pid: u32, command: CommandLine) {
        self.ledger.process_ended(pid, &command, clock::now());
    }

    /// Records that a protected path which could not be blocked appeared or changed. The closing
    /// summary warns of it, under `--quiet` too.
    pub fn protected_path_changed(&mut self, path: &Path) {
        let path = path.to_string_lossy().into_owned();
        self.ledger.protected_path_changed(path, clock::now());
    }

    /// Records what the job has left for review.
    pub fn held(&mut self, waiting: Waiting) {
        self.ledger.held(&waiting, clock::now());
        self.waiting = waiting;
    }

    pub fn receipt(&self) -> &Receipt {
        self.ledger.receipt()
    }

    /// Whether `--fail-on-deny` applies. A lost event may have been a denial, so it counts.
    pub fn has_loud_denial(&self) -> bool {
        self.has_loud_denial
    }

    /// Writes what is due. `Some` asks for another call after that long; `None` means that nothing
    /// is pending.
    pub fn flush(&mut self) -> Option<Duration> {
        self.flush_at(Instant::now())
    }

    pub(super) fn flush_at(&mut self, now: Instant) -> Option<Duration> {
        if self.ledger.has_pending() && now >= self.next_batch {
            self.repeat_bytes += self.ledger.write_pending(clock::now());
            self.next_batch = now + pause(PAUSE_PER_REPEAT_BYTE, self.repeat_bytes);
        }
        self.ledger.sink().catch_up();
        self.note_rotation();
        if self.is_unsaved() && now >= self.next_save {
            let bytes = self.save(ReceiptFile::update);
            self.next_save = now + pause(PAUSE_PER_RECEIPT_BYTE, bytes);
        }
        let batch = self.ledger.has_pending().then_some(self.next_batch);
        let save = self.is_unsaved().then_some(self.next_save);
        let rotation = self
            .ledger
            .sink()
            .is_behind()
            .then_some(now + ROTATION_POLL);
        let due = [batch, save, rotation].into_iter().flatten().min()?;
        Some(due.saturating_duration_since(now))
    }

    /// Writes the receipt so far without waiting for a pause, to a pipe or terminal too.
    pub fn save_now(&mut self) {
        self.record_all_queued();
        self.ledger.write_pending(clock::now());
        self.save(ReceiptFile::update_even_stream);
    }

    /// Gives the receipt to each of its files through `update`, and returns its size.
    fn save(&mut self, update: fn(&mut ReceiptFile, &str)) -> usize {
        let json = to_json(self.ledger.receipt());
        for file in &mut self.receipt_files {
            update(file, &json);
        }
        self.ledger.sink().sync();
        self.events_saved = self.ledger.events_written();
        json.len()
    }

    fn is_unsaved(&self) -> bool {
        self.events_saved < self.ledger.events_written()
    }

    /// Closes the record. Waits briefly for the readers of pipes, as long as they keep reading.
    pub fn finish(mut self, exit: Exit) -> Finished {
        self.record_all_queued();
        self.ledger.write_pending(clock::now());
        self.ledger.sink().settle();
        self.note_rotation();
        let (receipt, events_files) = self.ledger.end(exit, clock::now());

        let path = self.receipt_files.iter().find_map(ReceiptFile::path);
        let json = to_json(&receipt);
        let receipt_files = self.receipt_files.into_iter();
        let mut problems =
            Vec::from_iter(receipt_files.filter_map(|file| file.close(&receipt, &json)));
        problems.extend(events_files.close());
        problems.extend(self.until_the_end.release().iter().map(Warning::to_string));
        if let Some(pruning) = self.pruning {
            let _ = pruning.join();
        }
        Finished {
            has_loud_denial: self.has_loud_denial,
            receipt,
            path,
            waiting: self.waiting,
            problems,
            announced: self.console.close(),
        }
    }

    fn note_rotation(&mut self) {
        match self.ledger.sink().take_rotation() {
            None => {}
            Some(Rotation::Followed(path)) => self.limit(limits::record_rotated(&path)),
            Some(Rotation::Failed(error)) => {
                self.warn(Warning::Limit(limits::rotation_failed(&error)))
            }
        }
    }
}

fn pause(per_byte: Duration, bytes: usize) -> Duration {
    PAUSE + per_byte * u32::try_from(bytes).unwrap_or(u32::MAX)
}
