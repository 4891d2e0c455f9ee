//! What another process is doing.

use procfs::process::Process;

/// Whether a signal or a debugger has stopped the process, so that it is no use waiting for its answer.
pub fn is_stopped(pid: i32) -> bool {
    let stat = Process::new(pid).and_then(|process| process.stat());
    stat.is_ok_and(|stat| matches!(stat.state, 'T' | 't'))
}
