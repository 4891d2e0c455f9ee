//! The async runtime, which has one thread.

use anyhow::Result;

/// Runs `work` and the tasks that it starts on this thread, and ends them all with it.
pub fn run_tasks<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build_local(Default::default())?;
    runtime.block_on(work)
}
