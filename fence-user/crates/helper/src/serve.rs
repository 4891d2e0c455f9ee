//! The helper's main routine: says hello, takes one task, and reports how that ended.

use std::os::fd::AsRawFd;

use anyhow::{Result, ensure};
use fence_wire::channel::{self, Sender};
use fence_wire::helper::{Hello, PROTOCOL, Task, ToSupervisor, VERSION};
use fence_wire::outcome::Outcome;
use rustix::fs::Mode;
use rustix::process::WaitOptions;

use crate::caller::Caller;
use crate::supervisor::{self, Supervisor};
use crate::{attachment, diagnosis, job};

/// Serves one run, and returns the process's exit status.
pub fn main(first_socket: ToSupervisor, caller: &Caller) -> i32 {
    let Ok((supervisor, ending)) = say_hello(&first_socket, caller) else {
        return 1;
    };
    let result = serve(first_socket, &supervisor, caller);
    let _ = ending.send(&result.map_err(|error| diagnosis::explain(&error)));
    // The warden serves the keeper for a little longer. Once this process has gone, none of the run's is left.
    while rustix::process::wait(WaitOptions::empty()).is_ok() {}
    0
}

/// Drops what this process has inherited, and gives the supervisor the channels that every run has.
fn say_hello(
    first_socket: &ToSupervisor,
    caller: &Caller,
) -> Result<(Supervisor, Sender<Outcome>)> {
    fence_sys::fd::keep_only(&[first_socket.as_raw_fd()])?;
    fence_sys::fd::release_standard_streams()?;
    fence_sys::signal::set_default(libc::SIGCHLD);
    rustix::process::umask(Mode::WGRP | Mode::WOTH);

    supervisor::continue_on_request(first_socket, caller);
    let (control, from_control) = supervisor::request_channel(caller)?;
    let (to_events, events) = channel::one_way()?;
    let (to_ending, ending) = channel::one_way()?;
    first_socket.send(&Hello {
        protocol: PROTOCOL,
        version: VERSION.into(),
        pid: rustix::process::getpid().as_raw_pid(),
        shares_session: caller.shares_session,
        control,
        events,
        ending,
    })?;
    Ok((Supervisor::new(from_control, to_events), to_ending))
}

fn serve(first_socket: ToSupervisor, supervisor: &Supervisor, caller: &Caller) -> Result<()> {
    match first_socket.receive()? {
        Task::Job { job, answer } => job::serve(supervisor, caller, job, answer),
        Task::Attachment { attachment, answer } => {
            ensure!(
                caller.is_root && caller.identity.uid.is_root(),
                "only root may attach"
            );
            caller.leave_session()?;
            attachment::serve(supervisor, caller, &attachment, answer)
        }
    }
}
