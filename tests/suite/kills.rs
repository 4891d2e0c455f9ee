//! SIGKILL for the supervisor, at any moment of a run.

use std::time::Instant;

use fence_lab::*;

/// A job that sends to an unlisted address from its first moment, for longer than any test waits.
pub fn sender(lab: &Lab) -> Job<'_> {
    let wire = lab.wire();
    let job = lab.probe(format!("flood {OTHER}:7000 2000000 --pause 200"));
    let control = job.spawn();
    eventually("the control's packets arrive", || {
        wire.take_count(OTHER) > 0
    });
    control.signal(Signal::SIGKILL);
    control.wait();
    job
}

pub fn assert_next_run_sweeps(lab: &Lab) {
    lab.sh("true").fenced("").run().succeeds();
    eventually("no job's cgroup is left", || lab.job_cgroups().is_empty());
}

pub fn kill_at_random_times(kills: usize) {
    let lab = Lab::new();
    let job = sender(&lab);
    let wire = lab.wire();
    let kill = |run: Running| {
        run.signal(Signal::SIGKILL);
        run.wait().dies_of(Signal::SIGKILL);
        eventually("the job has ended", || lab.processes().is_empty());
        wire.assert_silent();
    };

    // The kills are spread over start-up, however long that takes here, and a little beyond.
    let start = Instant::now();
    let mut first = job.fenced("").spawn();
    first.expect("flooding");
    let span = start.elapsed().mul_f64(1.3);
    kill(first);

    let mut random = fastrand::Rng::with_seed(7);
    for who in [Who::User, Who::Root].into_iter().cycle().take(kills) {
        let run = job.by(who).fenced("").spawn();
        std::thread::sleep(span.mul_f64(random.f64()));
        kill(run);
    }
    assert_next_run_sweeps(&lab);
}

#[test]
fn two_hundred_kills_at_random_times_let_no_packet_out() {
    kill_at_random_times(200);
}
