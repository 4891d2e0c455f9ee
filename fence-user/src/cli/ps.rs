//! `fence ps`.

use std::fmt::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use fence_core::printable::printable;
use fence_core::receipt::Mode;
use nix::unistd::User;

use crate::os::streams::{print, warn};
use crate::session::attach::target::describe;
use crate::session::client::Client;
use crate::session::control::RunKind;

struct Row {
    id: String,
    pid: String,
    user: String,
    mode: &'static str,
    subject: String,
}

pub fn run() -> Result<ExitCode> {
    let heading = Row {
        id: "RUN".into(),
        pid: "PID".into(),
        user: "USER".into(),
        mode: "MODE",
        subject: "COMMAND".into(),
    };
    let mut table = format!("{heading}\n");
    let live = Client::all()?;
    for run in &live {
        writeln!(table, "{}", Row::of_live_run(run)?)?;
    }
    for left in fence_helper::attachments() {
        if live.iter().all(|run| run.id != left.id) {
            let row = Row {
                id: left.id.to_string(),
                pid: "-".into(),
                user: "root".into(),
                mode: "killed",
                subject: format!(
                    "attached to {}{} until `fence detach`",
                    describe(&left.coverage),
                    as_name(left.particulars.name)
                ),
            };
            writeln!(table, "{row}")?;
        }
    }
    print(&table)?;
    for file in fence_helper::unreadable_states() {
        warn(&format!(
            "cannot read {}, and that run's programs may still be attached: end it with the release of fence that started it, or reboot",
            file.display()
        ));
    }
    Ok(ExitCode::SUCCESS)
}

fn as_name(name: Option<String>) -> String {
    name.map(|name| format!(" as {name}")).unwrap_or_default()
}

impl Row {
    fn of_live_run(run: &Client) -> Result<Self> {
        let user = User::from_uid(run.uid)?;
        let mut row = Self {
            id: run.id.to_string(),
            pid: run.pid.to_string(),
            user: user.map_or_else(|| run.uid.to_string(), |user| user.name),
            mode: "-",
            subject: "(stopped, or not answering)".into(),
        };
        if let Ok(description) = run.describe() {
            row.mode = match description.mode {
                Mode::Audit => "audit",
                Mode::Enforce => "enforce",
            };
            row.subject = match description.kind {
                RunKind::Job => description.subject,
                RunKind::Attachment => format!(
                    "attached to {}{}",
                    description.subject,
                    as_name(description.name)
                ),
            };
        }
        Ok(row)
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            id,
            pid,
            user,
            mode,
            subject,
        } = self;
        write!(
            f,
            "{id:26} {pid:>7} {user:10} {mode:8} {}",
            printable(subject)
        )
    }
}
