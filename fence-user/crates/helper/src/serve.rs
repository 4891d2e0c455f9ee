//! The helper's main routine: says hello, takes one task, and reports how that ended.

use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd};

use anyhow::{Result, ensure};
use fence_wire::channel::{self, Receiver, Sender, readable};
use fence_wire::helper::{Hello, PROTOCOL, Task, ToSupervisor, VERSION};
use fence_wire::outcome::Outcome;
use rustix::fs::Mode;
use rustix::process::WaitOptions;

use crate::caller::Caller;
use crate::job::JobPrograms;
use crate::supervisor::{self, Supervisor};
use crate::{attachment, diagnosis, job};

/// Serves one run, and returns the process's exit status.
pub fn main(first_socket: ToSupervisor, caller: &Caller) -> i32 {
    let Ok((supervisor, ending, leaving)) = say_hello(&first_socket, caller) else {
        return 1;
    };
    let result = serve(first_socket, &supervisor, caller);
    let _ = ending.send(&result.as_ref().map(drop).map_err(diagnosis::explain));
    let _ = ending.stream().shutdown(Shutdown::Both);
    if let Ok(Some(programs)) = result {
        // The supervisor reads the last events from the maps first.
        readable([leaving.as_fd()], None);
        programs.keep();
    }
    // The warden serves the keeper for a little longer. Once this process has gone, none of the run's is left.
    while rustix::process::wait(WaitOptions::empty()).is_ok() {}
    0
}

/// Drops what this process has inherited, and gives the supervisor the channels that every run has.
fn say_hello(
    first_socket: &ToSupervisor,
    caller: &Caller,
) -> Result<(Supervisor, Sender<Outcome>, Receiver<()>)> {
    fence_sys::fd::keep_only(&[first_socket.as_raw_fd()])?;
    fence_sys::fd::release_standard_streams()?;
    fence_sys::signal::set_default(libc::SIGCHLD);
    rustix::process::umask(Mode::WGRP | Mode::WOTH);

    supervisor::continue_on_request(first_socket, caller);
    let (control, from_control) = supervisor::request_channel(caller)?;
    let (to_events, events) = channel::one_way()?;
    let (to_ending, ending) = channel::one_way()?;
    let (to_leaving, leaving) = supervisor::request_channel(caller)?;
    first_socket.send(&Hello {
        protocol: PROTOCOL,
        version: VERSION.into(),
        pid: rustix::process::getpid().as_raw_pid(),
        shares_session: caller.shares_session,
        control,
        events,
        ending,
        leaving: to_leaving,
    })?;
    Ok((Supervisor::new(from_control, to_events), to_ending, leaving))
}

fn serve(
    first_socket: ToSupervisor,
    supervisor: &Supervisor,
    caller: &Caller,
) -> Result<Option<JobPrograms>> {
    match first_socket.receive()? {
        Task::Job { job, answer } => job::serve(supervisor, caller, job, answer),
        Task::Attachment { attachment, answer } => {
            ensure!(
                caller.is_root && caller.identity.uid.is_root(),
                "only root may attach"
            );
            caller.leave_session()?;
            attachment::serve(supervisor, caller, &attachment, answer)?;
            Ok(None)
        }
    }
}
