//! The list of past runs.

use fence_core::printable::{Length, shorten};
use fence_core::receipt::{CommandLine, LimitId, Mode, Receipt, Time};
use serde::Serialize;

use super::columns::{self, or_dash};
use super::words::{bytes, counted, duration, grouped};

const COMMAND_CHARS: usize = 80;

#[derive(Serialize)]
pub struct RunSummary {
    run_id: String,
    name: Option<String>,
    started: Time,
    ended: Option<Time>,
    running: bool,
    /// Null until the run has ended.
    duration_ms: Option<u64>,
    project: Option<String>,
    command: CommandLine,
    attached_to: Option<String>,
    mode: Mode,
    exit_code: Option<i32>,
    hosts_reached: usize,
    /// Refused attempts, less the quiet ones.
    denials: u64,
    /// Refs that a forge accepted.
    pushes: u64,
    pull_requests: Vec<String>,
    /// The ids of the limits of that class, and `protected_path_changed`.
    incidents: Vec<String>,
    /// The size of the changes that wait for review, with the copy that they are in.
    held_bytes: Option<u64>,
    #[serde(skip)]
    subject: String,
}

impl RunSummary {
    pub fn of(receipt: &Receipt, is_live: bool, held_bytes: Option<u64>) -> Self {
        let run = receipt.run.clone();
        let mut incidents = Vec::from_iter(receipt.incidents().map(|it| it.id.to_string()));
        if !receipt.changed_and_not_held().is_empty() {
            incidents.push("protected_path_changed".into());
        }
        Self {
            subject: run.subject(),
            run_id: run.id,
            name: run.name,
            started: run.started,
            ended: run.ended,
            running: is_live && run.ended.is_none(),
            duration_ms: run.ended.map(|ended| ended.millis_since(run.started)),
            project: run.project,
            command: run.command,
            attached_to: run.attached_to,
            mode: receipt.mode,
            exit_code: run.exit_code,
            hosts_reached: receipt.hosts_reached(),
            denials: receipt.loud_attempts(),
            pushes: receipt
                .pushes_omitted
                .saturating_add(receipt.pushes.len() as u64),
            pull_requests: receipt
                .pull_requests
                .iter()
                .map(|it| it.url.clone())
                .collect(),
            incidents,
            held_bytes,
        }
    }

    fn cells(&self) -> [String; 12] {
        let exit = match self.exit_code {
            Some(_)
                if self
                    .incidents
                    .iter()
                    .any(|it| it == LimitId::TimedOut.as_str()) =>
            {
                "timeout".to_owned()
            }
            Some(code) => code.to_string(),
            None if self.running => "running".to_owned(),
            None => "unfinished".to_owned(),
        };
        let audit = if self.mode == Mode::Audit {
            " (audit)"
        } else {
            ""
        };
        [
            self.run_id.clone(),
            or_dash(self.name.as_ref()),
            self.started.calendar(),
            or_dash(self.duration_ms.map(duration)),
            exit,
            grouped(self.hosts_reached as u64),
            grouped(self.denials) + audit,
            grouped(self.pushes),
            or_dash(self.held_bytes.map(bytes)),
            grouped(self.incidents.len() as u64),
            or_dash(self.project.as_ref()),
            shorten(&self.subject, Length::Chars(COMMAND_CHARS)).into_owned(),
        ]
    }
}

pub fn table(runs: &[RunSummary]) -> String {
    if runs.is_empty() {
        return "No run is recorded. Start one with `fence run`.\n".to_owned();
    }
    let header = [
        "RUN",
        "NAME",
        "STARTED",
        "TOOK",
        "EXIT",
        "HOSTS",
        "DENIALS",
        "PUSHES",
        "HELD",
        "INCIDENTS",
        "PROJECT",
        "COMMAND",
    ];
    let mut table = columns::table(header, runs.iter().map(RunSummary::cells));
    let waiting = runs.iter().filter_map(|run| run.held_bytes);
    if let count @ 1.. = waiting.clone().count() {
        table += &format!(
            "\nWaiting for review: {}, in {}. See `fence diff RUN`, then `fence apply RUN` or `fence discard RUN`.\n",
            counted(count, "run"),
            bytes(waiting.sum()),
        );
    }
    table
}
