//! The log opener: a child that keeps root, to open a rotated events file or a job summary for a
//! supervisor that has given root up.
//!
//! The paths are fixed before the supervisor gives up root. After that it can only choose among them.

use std::os::fd::AsFd;
use std::path::PathBuf;

use anyhow::{Context, Result};
use fence_sys::log_file;
use fence_wire::channel::{Fd, Nothing, Receiver};
use fence_wire::child::{Child, Fork};
use fence_wire::log_opener::Open;
use fence_wire::outcome;

/// Forks a log opener, which keeps this process's privileges.
pub fn fork_log_opener(paths: &[PathBuf]) -> Result<Child<Open, Nothing>> {
    let fork = Fork::named(c"fence-opener");
    Ok(fork.start(|requests| serve(&requests, paths))?)
}

fn serve(requests: &Receiver<Open>, paths: &[PathBuf]) -> Result<()> {
    // The supervisor may not signal this process, so have the kernel continue it if it is stopped.
    fence_sys::signal::continue_on_input(requests.as_fd())?;
    loop {
        let Open { index, answer } = requests.receive()?;
        let path = paths.get(index).context("no such path")?;
        let opened = log_file::open(path).map(|file| Fd(file.into()));
        // The supervisor may have stopped waiting.
        let _ = answer.send(&outcome::of(opened));
    }
}
