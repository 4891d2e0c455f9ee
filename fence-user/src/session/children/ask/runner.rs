//! The child process that runs the command of `--ask`.
//!
//! It is forked at the start, while fence is still the run's user: a supervisor that root started
//! later becomes uid 65520. The supervisor can send it a question, but cannot choose what it runs.

use std::io::{self, Seek, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::Result;
use fence_core::receipt::{CommandLine, to_json_line};
use fence_wire::channel::{Channel, readable};
use fence_wire::child::{Child, Fork};
use nix::sys::signal::SigSet;
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process_group, pidfd_open, setsid};
use serde::{Deserialize, Serialize};

use super::command::AskCommand;
use crate::os::channel::AsyncChannel;

const TIMEOUT: Duration = Duration::from_secs(60);

/// What the command reads on its standard input.
#[derive(Serialize, Deserialize)]
pub struct Question {
    pub host: String,
    pub command: CommandLine,
    pub run_id: String,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Answer {
    Allow,
    Deny,
    /// The command gave no answer, for this reason.
    Failed(String),
}

/// Dropping it ends the child, and the command if that is still running.
pub struct Runner(Child<Question, Answer>);

impl Runner {
    pub fn fork(command: &AskCommand) -> Result<Self> {
        let blocked = SigSet::thread_get_mask()?;
        // The command writes to standard error.
        let child = Fork::named(c"fence-ask")
            .keeping_stderr()
            .start(|supervisor| serve(command, blocked, &supervisor))?;
        Ok(Self(child))
    }

    pub async fn ask(&self, question: &Question) -> Answer {
        let answer = async {
            let child = AsyncChannel::new(self.0.channel().try_clone()?)?;
            child.send(question).await?;
            child.receive().await
        };
        answer
            .await
            .unwrap_or_else(|error| Answer::Failed(format!("cannot be reached: {error}")))
    }
}

/// `blocked` are the signals that fence's caller had blocked.
fn serve(
    command: &AskCommand,
    blocked: SigSet,
    supervisor: &Channel<Answer, Question>,
) -> Result<()> {
    // Leave the terminal and its signals to the job. The job controls that terminal, so a prompt there
    // could not be trusted.
    setsid()?;
    // The command inherits the mask.
    blocked.thread_set_mask()?;
    loop {
        let question = supervisor.receive()?;
        let answer = run(command.to_command(), &question, supervisor.as_fd(), TIMEOUT);
        let failed = |error| Answer::Failed(format!("cannot be run: {error}"));
        supervisor.send(&answer.unwrap_or_else(failed))?;
    }
}

/// Ends the command's process group after `timeout`, or as soon as `supervisor` closes.
fn run(
    mut command: Command,
    question: &Question,
    supervisor: BorrowedFd,
    timeout: Duration,
) -> io::Result<Answer> {
    // A file and not a pipe, so that a command that never reads cannot block this process.
    let mut input = std::fs::File::from(memfd_create("question", MemfdFlags::CLOEXEC)?);
    input.write_all(to_json_line(question).as_bytes())?;
    input.rewind()?;
    command.stdin(input).stdout(Stdio::null()).process_group(0);
    let mut child = command.spawn()?;
    let pid = Pid::from_child(&child);
    let has_exited = pidfd_open(pid, PidfdFlags::empty())
        .map(|exit| readable([exit.as_fd(), supervisor], Some(timeout))[0]);
    if has_exited != Ok(true) {
        let _ = kill_process_group(pid, Signal::KILL);
        let _ = child.kill();
    }
    let status = child.wait()?;
    if !has_exited? {
        let why = format!("did not answer in {} s", timeout.as_secs());
        return Ok(Answer::Failed(why));
    }
    Ok(if status.success() {
        Answer::Allow
    } else {
        Answer::Deny
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_that_never_answers_is_ended_and_allows_nothing() {
        let (supervisor, _open) = fence_wire::channel::pair::<(), ()>().unwrap();
        let question = Question {
            host: "example.com".into(),
            command: CommandLine::whole(["curl"]),
            run_id: String::new(),
        };
        let mut command = Command::new("sleep");
        command.arg("infinity");
        let answer = run(command, &question, supervisor.as_fd(), Duration::ZERO).unwrap();
        assert_eq!(answer, Answer::Failed("did not answer in 0 s".into()));
    }
}
