//! The child process that runs the command of `--ask`.
//!
//! It is forked at the start, while fence is still the run's user: a supervisor that root started
//! later becomes uid 65520. The supervisor can send it a question, but cannot choose what it runs.

use std::io::{self, Seek, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::Result;
use fence_core::receipt::{CommandLine, to_json_line};
use fence_wire::channel::{self, Channel, readable};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{
    Pid, PidfdFlags, Signal, WaitOptions, kill_process_group, pidfd_open, setsid, waitpid,
};
use serde::{Deserialize, Serialize};

use super::command::AskCommand;
use crate::os::readiness::AsyncChannel;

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
pub struct Runner {
    pid: Pid,
    channel: Channel<Question, Answer>,
}

impl Runner {
    pub fn fork(command: &AskCommand) -> Result<Self> {
        let (channel, far) = channel::pair()?;
        let pid = fence_sys::process::fork(|| serve(command, &far).is_err().into())?;
        Ok(Self { pid, channel })
    }

    pub async fn ask(&self, question: &Question) -> Answer {
        let answer = async {
            let child =
                AsyncChannel::<Question, _>::new(self.channel.stream().try_clone()?.into())?;
            child.channel.send(question)?;
            child.next().await
        };
        (answer.await).unwrap_or_else(|error| Answer::Failed(format!("cannot be reached: {error}")))
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        let _ = self.channel.stream().shutdown(std::net::Shutdown::Both);
        let _ = waitpid(Some(self.pid), WaitOptions::empty());
    }
}

fn serve(command: &AskCommand, supervisor: &Channel<Answer, Question>) -> io::Result<()> {
    // Leave the terminal and its signals to the job. It controls that terminal, so a prompt there could not be trusted.
    setsid()?;
    // The job's pipes must close when the job closes them. Standard error stays, for the command.
    fence_sys::fd::close_others(&[supervisor.as_raw_fd()]);
    let null = std::fs::File::open("/dev/null")?.into();
    (0..2).try_for_each(|number| fence_sys::fd::place(&null, number))?;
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
    let mut child = (command.stdin(input).stdout(Stdio::null()).process_group(0)).spawn()?;
    let pid = Pid::from_child(&child);
    let has_exited = pidfd_open(pid, PidfdFlags::empty())
        .map(|exit| readable([exit.as_fd(), supervisor], Some(timeout))[0]);
    if has_exited != Ok(true) {
        let _ = kill_process_group(pid, Signal::KILL);
        let _ = child.kill();
    }
    let status = child.wait()?;
    Ok(match has_exited? {
        true if status.success() => Answer::Allow,
        true => Answer::Deny,
        false => Answer::Failed(format!("did not answer in {} s", timeout.as_secs())),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_that_never_answers_is_ended_and_allows_nothing() {
        let (supervisor, _open) = channel::pair::<(), ()>().unwrap();
        let question = Question {
            host: "example.com".into(),
            command: CommandLine::new(["curl"], false),
            run_id: String::new(),
        };
        let mut command = Command::new("sleep");
        command.arg("infinity");
        let answer = run(command, &question, supervisor.as_fd(), Duration::ZERO).unwrap();
        assert_eq!(answer, Answer::Failed("did not answer in 0 s".into()));
    }
}
