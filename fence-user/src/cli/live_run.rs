//! The RUN argument of the commands that act on a running fence.

use anyhow::{Result, anyhow, bail, ensure};
use fence_sys::cgroup;
use fence_wire::RunId;

use crate::policy_files::current_context;
use crate::report::StoredRuns;
use crate::session::client::Client;

/// Connects to the run that the user calls `typed`. In a fenced job, fails with `refusal`.
pub fn connect(typed: &str, refusal: &str) -> Result<Client> {
    ensure_outside(refusal)?;
    if let Some(run) = Client::find(typed)? {
        return Ok(run);
    }
    let runs = current_context()?.state_dir().map(|it| StoredRuns::of(&it));
    match runs.map(|runs| runs.find(typed)) {
        Some(Ok(Some(id))) => bail!("run {id} has stopped: `fence report {id}` shows what it did"),
        _ => Err(no_such_run(typed)),
    }
}

pub fn ensure_outside(refusal: &str) -> Result<()> {
    ensure!(
        RunId::of_cgroup(&cgroup::of_process(None)?).is_none(),
        "{refusal}: run this outside the fence"
    );
    Ok(())
}

pub fn no_such_run(typed: &str) -> anyhow::Error {
    anyhow!("there is no run {typed:?}: see `fence ps`, and give the id for another user's run")
}
