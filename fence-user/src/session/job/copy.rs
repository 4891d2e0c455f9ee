//! What a session does for `--files copy` and `--resume`, apart from the files themselves.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use fence_core::printable::shown;

use crate::held::Held;
use crate::report::StoredRuns;
use crate::run_id;
use crate::sandbox::copy::{Resumable, StartGuard, settle_through};
use crate::sandbox::outside::Overlays;
use crate::sandbox::prepare::Origin;
use crate::session::stages::Session;

/// Fails for a copy that cannot be had, before there is any password prompt.
pub fn begin(session: &Session) -> Result<StartGuard> {
    let loaded = &session.loaded;
    let mode = session.policy().files().mode;
    if !session.options.purpose.is_users_run() {
        return Ok(StartGuard::new(None, &session.id));
    }
    ensure!(
        mode.copies_project() || session.options.resume.is_none(),
        "--resume works in a copy, but the policy's file mode is {mode}; `fence check` shows where that comes from"
    );
    ensure!(
        !mode.copies_project() || loaded.has_project,
        "the file mode is copy, but {} is never a project; run the command in a project's directory",
        shown(&loaded.project)
    );
    origin(session)?;
    let state_dir = session.context.state_dir();
    let state_dir = state_dir.filter(|_| mode.copies_project());
    Ok(StartGuard::new(state_dir, &session.id))
}

pub fn origin(session: &Session) -> Result<Origin> {
    let Some(typed) = &session.options.resume else {
        return Ok(Origin::New);
    };
    let state_dir = state_dir(session)?;
    // A copy outlasts its run's record.
    let run = match StoredRuns::of(&state_dir).find(typed)? {
        Some(run) => Some(run),
        None => run_id::by_prefix(typed, Held::ids(&state_dir).into_iter())?,
    };
    let run = run.ok_or_else(|| anyhow!("there is no run {typed:?}: see `fence runs`"))?;
    Resumable::open(&state_dir, &run, &session.loaded.project).map(Origin::Resumed)
}

/// The command that asked for this has the store's lock.
pub fn settle(session: &Session, overlays: Overlays) -> Result<()> {
    let run = session.options.resume.as_deref().unwrap_or_default();
    let held = Held::open(&state_dir(session)?, &run.parse()?)?;
    settle_through(&held.context("the run has left no copy")?, overlays)
}

fn state_dir(session: &Session) -> Result<PathBuf> {
    let state_dir = session.context.state_dir();
    state_dir.context("there is no state directory; set HOME or XDG_STATE_HOME")
}
