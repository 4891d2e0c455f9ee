//! Lists and ends the processes of the jail.

use fence_wire::jail::init::is_own_process;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use procfs::process::{Process, all_processes};
use rustix::process::{WaitOptions, wait};

/// To `kill`, every process of the jail but init and the sender.
pub const EVERYONE: Pid = Pid::from_raw(-1);

/// Kills and reaps every descendant of this process, which must be a subreaper. Each round's orphans
/// become its children, so none escapes by starting a session of its own.
pub fn end_descendants() {
    let own_pid = std::process::id() as i32;
    loop {
        let stats = all().flat_map(|process| process.stat());
        for child in stats.filter(|stat| stat.ppid == own_pid) {
            let _ = kill(Pid::from_raw(child.pid), Signal::SIGKILL);
        }
        if wait(WaitOptions::empty()).is_err() {
            return;
        }
        while let Ok(Some(_)) = wait(WaitOptions::NOHANG) {}
    }
}

/// Kills the job's processes, but not the monitors, which then report how their commands ended.
pub fn kill_job() {
    for process in of_job() {
        let _ = kill(Pid::from_raw(process.pid), Signal::SIGKILL);
    }
}

/// Every process but fence's own.
pub fn of_job() -> impl Iterator<Item = Process> {
    all().filter(|process| !is_own_process(process.pid))
}

fn all() -> impl Iterator<Item = Process> {
    all_processes().into_iter().flatten().flatten()
}
