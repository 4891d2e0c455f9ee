//! Settles the copy of a run that was killed. That takes an overlay, which only a jail's first process
//! can mount, so a jail is built in which nothing runs.

use anyhow::{Result, ensure};
use fence_core::policy::{FileMode, Request};
use rustix::process::{WaitOptions, waitpid};

use super::prepare::Prepared;
use super::workload::Workload;
use crate::held::Held;
use crate::os::streams::warn;
use crate::sandbox::copy::is_settled;
use crate::session::options::{FAILURE, Options, Purpose};

/// Does nothing, and needs no sudo, unless the killed job had changed a shared directory. Call it with the
/// store locked.
pub fn settle_copy(held: &Held) -> Result<()> {
    if held.is_live() || is_settled(held)? {
        return Ok(());
    }
    let options = Options {
        purpose: Purpose::Settle,
        request: Request {
            file_mode: Some(FileMode::ReadOnly),
            ..Request::default()
        },
        resume: Some(held.id.to_string()),
        ..Options::default()
    };
    // A session blocks signals, and gives up root's capabilities.
    let child = fence_sys::process::fork(|| match Prepared::new(options, Workload::trial()) {
        Ok(_) => 0,
        Err(error) => {
            warn(&format!("{error:#}"));
            FAILURE.into()
        }
    })?;
    waitpid(Some(child), WaitOptions::empty())?;
    ensure!(
        is_settled(held)?,
        "run {} was killed, and what it did to ignored directories can be read only with the rights of `fence run`; `fence doctor` says what is missing",
        held.id
    );
    Ok(())
}
