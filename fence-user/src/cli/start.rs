//! `fence start`.

use std::fs::File;
use std::io::{self, Seek};
use std::os::fd::AsFd;
use std::process::ExitCode;
use std::rc::Rc;

use anyhow::{Result, bail, ensure};
use fence_wire::RunId;
use fence_wire::channel::{self, Channel};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Signal, WaitOptions, kill_process, waitpid};

use super::run::{JailArgs, preflight};
use crate::os::streams::{print, warn};
use crate::session::control::RunName;
use crate::session::{FAILURE, Prepared, Printed, Sharing, StopRequests, Workload};

/// Build a fence for many commands, and print its id
///
/// `fence exec` runs a command in it, with no sudo and no loading. The commands share its list, its
/// files, their local servers and one receipt. It stays until `fence stop`.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  fence start --name work --allow example.com\n  fence exec work -- curl https://example.com\n  fence stop work",
    mut_arg("fail_on_deny", |arg| arg.help("Have `fence stop` exit with 123 if the run had a denial that is not quiet"))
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
        return preflight(args.jail.into_options());
    }
    fence_sys::signal::set_default(libc::SIGCHLD);
    // The supervisor and its children outlive this process. If they kept its standard error, a caller
    // that reads that to the end would wait for them.
    let mut messages = File::from(memfd_create("stderr", MemfdFlags::CLOEXEC)?);
    let (ready, from_supervisor) = channel::pair::<RunId, Printed>()?;
    let mut from_supervisor = Some(from_supervisor);
    let supervisor = fence_sys::process::fork(|| {
        // With this end closed, the supervisor can tell if `fence start` has been interrupted.
        drop(from_supervisor.take());
        match supervise(args, ready, &messages) {
            Ok(()) => 0,
            Err(error) => {
                warn(&format!("{error:#}"));
                FAILURE.into()
            }
        }
    })?;

    let receive = |channel: Channel<Printed, RunId>| Some((channel.receive().ok()?, channel));
    let Some((id, to_supervisor)) = from_supervisor.and_then(receive) else {
        let ended = waitpid(Some(supervisor), WaitOptions::empty());
        show(&mut messages)?;
        let has_exited = ended?.is_some_and(|(_, status)| status.exited());
        ensure!(
            has_exited,
            "the supervisor was killed before the fence was ready"
        );
        return Ok(FAILURE.into());
    };
    show(&mut messages)?;
    if let Err(error) = print(&format!("{id}\n")) {
        kill_process(supervisor, Signal::TERM)?;
        waitpid(Some(supervisor), WaitOptions::empty())?;
        bail!("cannot print the run's id, so it was stopped: {error}");
    }
    // If the supervisor has ended already, the next command says so.
    let _ = to_supervisor.send(&Printed);
    Ok(ExitCode::SUCCESS)
}

/// Copies what the supervisor has written so far to standard error.
fn show(messages: &mut File) -> io::Result<()> {
    messages.rewind()?;
    let _ = io::copy(messages, &mut io::stderr());
    Ok(())
}

/// Runs in the forked process, which is the supervisor.
fn supervise(
    Args { name, jail }: Args,
    ready: Channel<RunId, Printed>,
    messages: &File,
) -> Result<()> {
    let fail_on_deny = jail.fail_on_deny;
    let options = jail.into_options();
    fence_sys::fd::release(&[libc::STDIN_FILENO, libc::STDOUT_FILENO])?;
    if !options.verbose {
        rustix::stdio::dup2_stderr(messages.as_fd())?;
    }
    let quiet = options.record.quiet;
    let stop_requests = Rc::<StopRequests>::default();
    let sharing = Sharing {
        name,
        quiet,
        ready,
        stop_requests: Rc::clone(&stop_requests),
    };
    let end = Prepared::new(options, Workload::Shared(sharing)).and_then(Prepared::run);
    stop_requests.answer(&end, fail_on_deny, quiet);
    end.map(drop)
}
