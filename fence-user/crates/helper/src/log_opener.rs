//! The log opener: a child that keeps root, to open a rotated events file or a job summary for a
//! supervisor that has given root up. It also replaces the metrics file and the last good policy.
//!
//! The paths are fixed before the supervisor gives up root. After that it can only choose among them.

use std::os::fd::AsFd;
use std::path::PathBuf;

use anyhow::{Context, Result};
use fence_sys::log_file;
use fence_wire::channel::{Fd, Nothing, Receiver};
use fence_wire::child::{Child, Fork};
use fence_wire::log_opener::Request;
use fence_wire::outcome;

/// Forks a log opener, which keeps this process's privileges.
pub fn fork_log_opener(paths: &[PathBuf]) -> Result<Child<Request, Nothing>> {
    let fork = Fork::named(c"fence-opener");
    Ok(fork.start(|requests| serve(&requests, paths))?)
}

fn serve(requests: &Receiver<Request>, paths: &[PathBuf]) -> Result<()> {
    // The supervisor may not signal this process, so have the kernel continue it if it is stopped.
    fence_sys::signal::continue_on_input(requests.as_fd())?;
    let path = |index: usize| paths.get(index).context("no such path");
    loop {
        // The supervisor may have stopped waiting for the answer.
        let _ = match requests.receive()? {
            Request::Open { index, answer } => {
                let opened = log_file::open(path(index)?).map(|file| Fd(file.into()));
                answer.send(&outcome::of(opened))
            }
            Request::Replace {
                index,
                contents,
                answer,
            } => answer.send(&outcome::of(log_file::replace(path(index)?, &contents))),
        };
    }
}
