//! The helper's main routine: handles one set-up request, then serves that run until it ends.

use std::os::fd::AsRawFd;

use anyhow::{Result, bail, ensure};
use fence_wire::channel::Channel;
use fence_wire::helper::{Hello, Reply, Request, VERSION};
use rustix::fs::Mode;

use crate::attachment;
use crate::caller::Caller;
use crate::diagnosis;
use crate::job;
use crate::supervisor::Supervisor;

/// Serves one run, and returns the process's exit status.
pub fn main(channel: Channel<Reply, Request>, caller: &Caller) -> i32 {
    fence_sys::fd::close_others(&[channel.as_raw_fd()]);
    fence_sys::signal::set_ignored(libc::SIGCHLD, false);
    let supervisor = Supervisor(channel);
    let reply = match serve(&supervisor, caller) {
        Ok(()) => Reply::Finished,
        Err(error) => Reply::Failed(diagnosis::explain(&error)),
    };
    supervisor.0.send(&reply).is_err().into()
}

fn serve(supervisor: &Supervisor, caller: &Caller) -> Result<()> {
    fence_sys::fd::release_standard_streams()?;
    rustix::process::umask(Mode::WGRP | Mode::WOTH);
    supervisor.0.send(&Reply::Hello(Hello {
        version: VERSION.into(),
        pid: rustix::process::getpid().as_raw_pid(),
        shares_session: caller.shares_session,
    }))?;
    let (request, descriptors) = supervisor.0.receive_with()?;
    match request {
        Request::Jail {
            id,
            options,
            passed_sockets,
        } => {
            let descriptors = job::Descriptors::split(descriptors, passed_sockets)?;
            job::serve(supervisor, caller, &id, options, descriptors)
        }
        Request::Load {
            id,
            options,
            attach,
        } => {
            ensure!(
                caller.is_root && caller.identity.uid.is_root(),
                "only root may attach"
            );
            caller.leave_session()?;
            attachment::serve(supervisor, &id, &attach, options)
        }
        _ => bail!("the helper was asked for something out of turn"),
    }
}
