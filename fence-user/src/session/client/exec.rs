//! `fence exec`: does for one command in a started fence what the supervisor does for that of `fence run`.

use std::ffi::OsString;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use fence_core::receipt::{Exit, Mode};
use fence_wire::jail::monitor::{Command, Program};

use super::connection::{Entered, no_answer};
use crate::os::channel::AsyncChannel;
use crate::os::line_writer::LineWriter;
use crate::os::runtime::run_tasks;
use crate::os::signals::Signals;
use crate::os::streams::warn;
use crate::record::{Console, Message};
use crate::sandbox::outside::{self, Caller, Ending, GroupProbe, Job, Parent};
use crate::session::control::{Begun, Invocation};
use crate::session::options::FAILURE;
use crate::terminal::{Pty, PtyRelay};
use fence_core::credentials::Variables;

/// How long to wait for the run to record the end of the command.
const RECORD_TIMEOUT: Duration = Duration::from_secs(15);

/// Runs `command` in the fence behind `run`, which the user called `typed`.
pub fn exec(run: Entered, typed: &str, command: Vec<OsString>) -> Result<Exit> {
    let mut caller = Caller::this_process(0..0)?;
    let attributes = outside::own_attributes()?;
    let asked = Invocation {
        command: command.clone(),
        environment: std::env::vars_os().collect(),
    };
    let answer = run.begin(asked).map_err(|error| no_answer(typed, &error))?;

    // This much is done while the jail forks a monitor.
    Signals::block()?;
    let probe = GroupProbe::fork()?;
    caller.open_pty()?;

    let outcome = answer.receive().map_err(|error| no_answer(typed, &error))?;
    let Begun {
        invocation,
        mode,
        monitor,
        progress,
    } = outcome.map_err(|why| anyhow!(why))?;
    let mut environment = invocation.environment;
    if let Some(pty) = &caller.pty {
        name_pty(&mut environment, pty);
    }
    let to_execute = Command {
        attributes: Some(attributes),
        ..caller.take_command(Program::Execute(invocation.command), environment)?
    };
    outside::send_unless_gone(&monitor.command, to_execute)?;

    let pty = caller.pty.take().map(PtyRelay::start).transpose()?;
    let mut printer = Printer::new(mode);
    for warning in &caller.inherited.warnings {
        printer.console.notice(warning.text());
    }
    let ending = run_tasks(async {
        let progress = AsyncChannel::new(progress)?;
        let ending = async {
            // The order to start is queued, so that the monitor need not wait for it.
            let parent = Parent::Monitor(&probe);
            let job = Job::start(
                monitor.start,
                monitor.control,
                parent,
                caller.signals,
                pty.as_ref(),
            );
            let confined = monitor
                .command
                .receive()
                .ok()
                .context("the run has stopped")?;
            confined.map_err(|why| anyhow!(why))?;
            let mut job = job?;
            caller.inherited.release()?;
            job.wait().await
        };
        tokio::pin!(ending);
        let ending: Result<Ending> = tokio::select! {
            ending = &mut ending => ending,
            () = printer.follow(&progress) => ending.await,
        };
        let exit = ending
            .as_ref()
            .map_or(Exit::Code(FAILURE), |ending| ending.exit);
        let sent = progress.send(&exit).await;
        // The probe exits while the run records the end.
        probe.dismiss();
        if sent.is_ok() {
            // The command has ended, so a run that is stopped must not keep its caller waiting.
            let _ = tokio::time::timeout(RECORD_TIMEOUT, printer.follow(&progress)).await;
        }
        ending
    });
    printer.close();
    if let Some(pty) = pty {
        pty.release()?;
    }
    let ending = ending?;
    ending.explain(&command);
    Ok(ending.exit)
}

/// Makes variables such as `GPG_TTY` name the command's pty, and not the caller's terminal.
fn name_pty(environment: &mut Variables, pty: &Pty) {
    let Some(alias) = pty.alias() else {
        return;
    };
    for (_, value) in environment {
        if *value == alias.path {
            value.clone_from(&alias.pty);
        }
    }
}

/// Prints a command's denials on standard error.
struct Printer {
    console: Console,
    mode: Mode,
    lines: Vec<String>,
}

impl Printer {
    const LISTED_AT_THE_END: usize = 10;

    fn new(mode: Mode) -> Self {
        Self {
            console: Console::new(LineWriter::stderr(), mode),
            mode,
            lines: Vec::new(),
        }
    }

    /// Returns when the run has no more to say of this command.
    async fn follow(&mut self, progress: &AsyncChannel<Exit, Message>) {
        while let Ok(message) = progress.receive().await {
            match message {
                Message::Notice(text) => self.console.notice(&text),
                Message::Denial(denial) => {
                    self.console.denial(self.lines.len(), &denial);
                    self.lines.push(denial.line(self.mode));
                }
            }
        }
    }

    /// Prints the denials that came while a full-screen program had the terminal.
    fn close(self) {
        let printed = self.console.close();
        let lines = self.lines.iter().enumerate();
        let mut unprinted = lines.filter(|(row, _)| !printed.contains(row));
        for (_, line) in unprinted.by_ref().take(Self::LISTED_AT_THE_END) {
            warn(line);
        }
        let more = unprinted.count();
        if more > 0 {
            warn(&format!("and {more} more: see `fence report`"));
        }
    }
}
