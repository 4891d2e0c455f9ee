//! `fence ps`.

use std::process::ExitCode;

use anyhow::Result;
use fence_core::receipt::{Mode, Receipt, Time, to_json};
use fence_helper::Attached;
use fence_wire::RunId;
use nix::unistd::User;
use serde::Serialize;

use crate::os::clock;
use crate::os::process_state::is_stopped;
use crate::os::streams::{print, warn};
use crate::policy_files::current_context;
use crate::report::columns::{self, or_dash};
use crate::report::{ListFormat, StoredRuns, duration};
use crate::run_id;
use crate::session::attach::target::describe;
use crate::session::client::Client;

/// List the running fences
#[derive(clap::Args)]
pub struct Args {
    /// The output format
    #[arg(long, value_enum, default_value_t = ListFormat::Text)]
    format: ListFormat,
}

/// What a run did not tell is null.
#[derive(Serialize)]
struct Row {
    run_id: String,
    name: Option<String>,
    state: State,
    pid: Option<i32>,
    user: String,
    mode: Option<Mode>,
    started: Option<Time>,
    /// Refused attempts, less the quiet ones.
    denials: Option<u64>,
    project: Option<String>,
    /// The command, or what the fence is attached to.
    subject: Option<String>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
enum State {
    Running,
    NotAnswering,
    /// An attachment whose run has ended, and whose fence is still in force.
    Left,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let live = Client::all()?;
    let mut rows = live
        .iter()
        .map(Row::of_live_run)
        .collect::<Result<Vec<_>>>()?;
    let left = fence_helper::attachments().into_iter();
    rows.extend(
        left.filter(|left| live.iter().all(|run| run.id != left.id))
            .map(Row::of_left),
    );
    let header = [
        "RUN", "PID", "USER", "MODE", "NAME", "AGE", "DENIALS", "PROJECT", "COMMAND",
    ];
    print(&match args.format {
        ListFormat::Text => columns::table(header, rows.into_iter().map(Row::cells)),
        ListFormat::Json => to_json(&rows),
    })?;
    for file in fence_helper::unreadable_states() {
        warn(&format!(
            "cannot read {}, and that run's programs may still be attached: end it with the release of fence that started it, or reboot",
            file.display()
        ));
    }
    Ok(ExitCode::SUCCESS)
}

impl Row {
    fn of_live_run(run: &Client) -> Result<Self> {
        let user = User::from_uid(run.uid)?;
        let mut row = Self {
            run_id: run.id.to_string(),
            name: None,
            state: State::NotAnswering,
            pid: Some(run.pid),
            user: user.map_or_else(|| run.uid.to_string(), |user| user.name),
            mode: None,
            started: run_id::time_of(&run.id).map(Time::from),
            denials: None,
            project: None,
            subject: None,
        };
        let answer = (!is_stopped(run.pid)).then(|| run.receipt().ok()).flatten();
        if answer.is_some() {
            row.state = State::Running;
        }
        if let Some(receipt) = answer.or_else(|| stored_receipt(&run.id)) {
            row.mode = Some(receipt.mode);
            row.started = Some(receipt.run.started);
            row.denials = Some(receipt.loud_attempts());
            row.subject = Some(receipt.run.subject());
            row.project = receipt
                .run
                .project
                .filter(|_| receipt.run.attached_to.is_none());
            row.name = receipt.run.name;
        }
        Ok(row)
    }

    fn of_left(left: Attached) -> Self {
        Self {
            run_id: left.id.to_string(),
            name: left.particulars.name,
            state: State::Left,
            pid: None,
            user: "root".into(),
            mode: Some(Mode::of(left.audit)),
            started: run_id::time_of(&left.id).map(Time::from),
            denials: None,
            project: None,
            subject: Some(format!("attached to {}", describe(&left.coverage))),
        }
    }

    fn cells(self) -> [String; 9] {
        let subject = self.subject.unwrap_or_default();
        let (mode, subject) = match self.state {
            State::Running => (or_dash(self.mode), subject),
            State::NotAnswering => (
                or_dash(self.mode),
                format!("(stopped, or not answering) {subject}"),
            ),
            State::Left => ("killed".into(), format!("{subject} until `fence detach`")),
        };
        let age = self
            .started
            .map(|started| duration(clock::now().millis_since(started)));
        [
            self.run_id,
            or_dash(self.pid),
            self.user,
            mode,
            or_dash(self.name),
            or_dash(age),
            or_dash(self.denials),
            or_dash(self.project),
            subject,
        ]
    }
}

/// What a run has written so far, if it keeps its record in this user's store.
fn stored_receipt(id: &RunId) -> Option<Receipt> {
    let state_dir = current_context().ok()?.state_dir()?;
    StoredRuns::of(&state_dir).read(id).ok()
}
