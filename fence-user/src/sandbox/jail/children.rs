//! Ends processes in the jail.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use procfs::process::all_processes;
use rustix::process::{WaitOptions, wait};

use super::own_process::is_own_process;

/// To `kill`, every process of the jail but the first and the sender.
pub const EVERYONE: Pid = Pid::from_raw(-1);

/// Kills and collects every descendant of this process, which must be a subreaper. Each round's
/// orphans become its children, so none escapes by starting a session of its own.
pub fn end_all() {
    let own = std::process::id() as i32;
    loop {
        let all = all_processes().into_iter().flatten().flatten();
        let stats = all.flat_map(|process| process.stat());
        for child in stats.filter(|stat| stat.ppid == own) {
            let _ = kill(Pid::from_raw(child.pid), Signal::SIGKILL);
        }
        if wait(WaitOptions::empty()).is_err() {
            return;
        }
        while let Ok(Some(_)) = wait(WaitOptions::NOHANG) {}
    }
}

/// Kills the job's processes, but not the monitors, which then report how their commands ended.
pub fn kill_commands() {
    let pids = all_processes()
        .into_iter()
        .flatten()
        .flatten()
        .map(|it| it.pid);
    for pid in pids.filter(|&pid| !is_own_process(pid)) {
        let _ = kill(Pid::from_raw(pid), Signal::SIGKILL);
    }
}
