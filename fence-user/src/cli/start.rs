//! `fence start`.

use std::fs::File;
use std::io::{self, Seek};
use std::os::fd::AsFd;
use std::process::ExitCode;
use std::rc::Rc;

use anyhow::{Result, bail};
use fence_wire::RunId;
use fence_wire::channel::{self, Channel};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Signal, WaitOptions, kill_process, waitpid};

use super::run::JailArgs;
use crate::os::streams::{self, print, warn};
use crate::session::control::{Reply, RunName, Stopped};
use crate::session::{FAILURE, Prepared, Sharing, StopRequests, Workload};

/// Build a fence for many commands, and print its id
///
/// `fence exec` runs a command in it, with no sudo and no loading. The commands share its list, its
/// files, their local servers and one receipt. It stays until `fence stop`.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  fence start --name work --allow example.com\n  fence exec work -- curl https://example.com\n  fence stop work",
    mut_arg("fail_on_deny", |arg| arg.help("Have `fence stop` exit with 123 if anything was refused"))
)]
pub struct Args {
    /// A name to use in place of the id
    #[arg(long)]
    name: Option<RunName>,

    #[command(flatten)]
    jail: JailArgs,
}

pub fn run(args: Args) -> Result<ExitCode> {
    if args.jail.preflight_only {
        return args.jail.preflight();
    }
    fence_sys::signal::set_ignored(libc::SIGCHLD, false);
    // The supervisor and its children outlive this process. If they kept its standard error, a caller
    // that reads that to the end would wait for them.
    let mut messages = File::from(memfd_create("stderr", MemfdFlags::CLOEXEC)?);
    let (supervisor, ready) = channel::pair::<(), RunId>()?;
    let mut near = Some(supervisor);
    let pid = fence_sys::process::fork(|| {
        drop(near.take());
        let failure = supervise(args, ready, &messages).err();
        failure
            .inspect(|error| warn(&format!("{error:#}")))
            .map_or(0, |_| FAILURE.into())
    })?;
    let id = near.and_then(|supervisor| supervisor.receive().ok());
    let ended = id
        .is_none()
        .then(|| waitpid(Some(pid), WaitOptions::empty()));
    messages.rewind()?;
    let _ = io::copy(&mut messages, &mut io::stderr());
    match (id, ended.transpose()?.flatten()) {
        (Some(id), _) => print(&format!("{id}\n"))
            .map(|()| ExitCode::SUCCESS)
            .or_else(|error| {
                kill_process(pid, Signal::TERM)?;
                waitpid(Some(pid), WaitOptions::empty())?;
                bail!("cannot print the run's id, so it was stopped: {error}")
            }),
        (_, Some((_, status))) if status.exited() => Ok(FAILURE.into()),
        _ => bail!("the supervisor was killed before the fence was ready"),
    }
}

fn supervise(Args { name, jail }: Args, ready: Channel<RunId, ()>, messages: &File) -> Result<()> {
    let fail_on_deny = jail.fail_on_deny;
    let options = jail.into_options();
    streams::release(&[libc::STDIN_FILENO, libc::STDOUT_FILENO])?;
    if !options.verbose {
        rustix::stdio::dup2_stderr(messages.as_fd())?;
    }
    let (quiet, stop_requests) = (options.record.quiet, Rc::<StopRequests>::default());
    let sharing = Sharing {
        name,
        quiet,
        ready,
        stop_requests: Rc::clone(&stop_requests),
    };
    let outcome = Prepared::new(options, Workload::Shared(sharing)).and_then(Prepared::run);
    match outcome {
        Ok(outcome) => {
            let (finished, denied) = (outcome.finished, outcome.denied);
            stop_requests.answer(&Reply::Stopped(
                Stopped {
                    finished,
                    denied,
                    fail_on_deny,
                    quiet,
                }
                .into(),
            ));
            Ok(())
        }
        Err(error) => {
            stop_requests.answer(&Reply::Failed(format!("{error:#}")));
            Err(error)
        }
    }
}
