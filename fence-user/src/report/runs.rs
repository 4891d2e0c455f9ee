//! The list of past runs.

use fence_core::printable::{Length, printable, shorten};
use fence_core::receipt::{CommandLine, Mode, Receipt, Time};
use serde::Serialize;
use textwrap::core::display_width;

use super::words::{bytes, counted, grouped};

const COMMAND_CHARS: usize = 80;

#[derive(Serialize)]
pub struct RunSummary {
    run_id: String,
    name: Option<String>,
    started: Time,
    ended: Option<Time>,
    running: bool,
    project: Option<String>,
    command: CommandLine,
    attached_to: Option<String>,
    mode: Mode,
    exit_code: Option<i32>,
    hosts_reached: usize,
    /// Refused attempts, less the quiet ones.
    denials: u64,
    /// The size of the changes that wait for review, with the copy that they are in.
    held_bytes: Option<u64>,
    #[serde(skip)]
    subject: String,
}

impl RunSummary {
    pub fn of(receipt: &Receipt, is_live: bool, held_bytes: Option<u64>) -> Self {
        let run = receipt.run.clone();
        Self {
            subject: run.subject(),
            run_id: run.id,
            name: run.name,
            started: run.started,
            ended: run.ended,
            running: is_live && run.ended.is_none(),
            project: run.project,
            command: run.command,
            attached_to: run.attached_to,
            mode: receipt.mode,
            exit_code: run.exit_code,
            hosts_reached: receipt.hosts_reached(),
            denials: receipt.loud_attempts(),
            held_bytes,
        }
    }

    fn cells(&self) -> [String; 8] {
        let exit = match self.exit_code {
            Some(code) => code.to_string(),
            None if self.running => "running".to_owned(),
            None => "unfinished".to_owned(),
        };
        let audit = if self.mode == Mode::Audit {
            " (audit)"
        } else {
            ""
        };
        let cells = [
            self.run_id.clone(),
            self.started.calendar(),
            exit,
            grouped(self.hosts_reached as u64),
            grouped(self.denials) + audit,
            self.held_bytes.map_or_else(|| "-".to_owned(), bytes),
            self.project.clone().unwrap_or_else(|| "-".to_owned()),
            shorten(&self.subject, Length::Chars(COMMAND_CHARS)).into_owned(),
        ];
        cells.map(|cell| printable(&cell).into_owned())
    }
}

pub fn table(runs: &[RunSummary]) -> String {
    if runs.is_empty() {
        return "No run is recorded. Start one with `fence run`.\n".to_owned();
    }
    let header = [
        "RUN", "STARTED", "EXIT", "HOSTS", "DENIALS", "HELD", "PROJECT", "COMMAND",
    ]
    .map(String::from);
    let rows = Vec::from_iter(
        [header]
            .into_iter()
            .chain(runs.iter().map(RunSummary::cells)),
    );
    let widths: [_; 8] = std::array::from_fn(|column| {
        rows.iter()
            .map(|row| display_width(&row[column]))
            .max()
            .unwrap_or(0)
    });
    let mut table = String::new();
    for row in &rows {
        let mut line = String::new();
        for (cell, width) in row.iter().zip(widths) {
            line += cell;
            line += &" ".repeat(width + 2 - display_width(cell));
        }
        table += line.trim_end();
        table.push('\n');
    }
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
