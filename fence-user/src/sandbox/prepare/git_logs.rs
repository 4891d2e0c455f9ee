//! Makes the job's copies of those of git's logs that have a login.

use std::io::Write;

use anyhow::{Context, Result};
use fence_core::printable::shown;
use fence_wire::RunId;
use fence_wire::mount_plan::Action;

use crate::os::owner;
use crate::sandbox::plan::FilePlan;
use crate::sandbox::review::LogCopy;

pub fn copy(plan: &mut FilePlan, run: &RunId) -> Result<Vec<LogCopy>> {
    let mut copies = Vec::new();
    for (number, log) in std::mem::take(&mut plan.repositories.logs)
        .into_iter()
        .enumerate()
    {
        let write = || -> Result<_> {
            let state = plan
                .inputs
                .context
                .state_dir()
                .context("there is no state directory")?;
            let directory = state.join("git-logs");
            owner::create_dir_all(&directory)?;
            let copy = directory.canonicalize()?.join(format!("{run}.{number}"));
            owner::create_new(&copy)?.write_all(&log.masked)?;
            Ok(copy)
        };
        let copy = write().with_context(|| {
            format!(
                "cannot hide a login in {}; remove it there, or add --reveal for that file",
                shown(&log.path)
            )
        })?;
        let bind = Action::Bind {
            source: copy.clone().into(),
            read_only: false,
        };
        plan.requests.supply(&log.path, bind);
        copies.push(LogCopy {
            real: log.path,
            copy,
            at_start: log.masked,
        });
    }
    Ok(copies)
}
