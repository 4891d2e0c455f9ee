//! SIGKILL for fence opens nothing.

use fence_lab::*;
use nix::sys::signal::kill;
use nix::unistd::Pid;

use super::BOTH;
use crate::kills::{assert_next_run_sweeps, kill_at_random_times, sender};

#[test]
fn a_few_kills_at_random_times_let_no_packet_out() {
    kill_at_random_times(6);
}

#[test]
fn killing_the_supervisor_and_the_helper_together_ends_the_job_and_lets_no_packet_out() {
    let lab = Lab::new();
    let job = sender(&lab);
    let wire = lab.wire();
    for who in BOTH {
        let mut run = job.by(who).fenced("").spawn();
        run.expect("flooding");
        let fenced = lab.fenced_processes();
        let mut outside = lab.processes();
        outside.retain(|pid| !fenced.contains(pid));
        assert!(!fenced.is_empty() && outside.contains(&run.pid()));

        // Stopped first, so that none of them can tidy up after another.
        for signal in [Signal::SIGSTOP, Signal::SIGKILL] {
            for pid in &outside {
                // One may have gone with its parent.
                let _ = kill(Pid::from_raw(pid.cast_signed()), signal);
            }
        }
        run.wait().dies_of(Signal::SIGKILL);
        eventually("the job has ended", || lab.processes().is_empty());
    }
    wire.assert_silent();
    assert_next_run_sweeps(&lab);
}
