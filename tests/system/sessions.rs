//! A user's own runs, on a host with systemd-resolved and a user manager.

use fence_lab::*;

use crate::machine::Machine;

#[test]
fn the_job_stays_under_the_limits_of_its_callers_scope() {
    let machine = Machine::new();
    machine.run(format!("systemctl start user@{}", ALICE.uid));
    let scope = |limits: &str| format!(r#"exec systemd-run --quiet --user --scope {limits} "$@""#);
    let hog = machine
        .command(["python3", "-c", "print(len(b'x' * (400 << 20)))"])
        .fenced("");
    hog.under(scope("")).run().succeeds();
    hog.under(scope("-p MemoryMax=150M"))
        .run()
        .dies_of(Signal::SIGKILL);

    let show = machine.sh(
        "cd /sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup) && cat memory.high pids.max cpu.max",
    );
    let limited = show
        .fenced("")
        .under(scope("-p MemoryHigh=1G -p TasksMax=40 -p CPUQuota=90%"));
    limited.run().prints_only("1073741824\n40\n90000 100000\n");
}

#[test]
fn bubblewrap_works_inside_a_nested_fence() {
    let machine = Machine::new();
    assert!(std::path::Path::new("/run/shm").is_symlink());
    let job = machine.sh("bwrap --ro-bind / / true && bwrap --ro-bind / / --unshare-all --proc /proc --dev /dev true");
    job.fenced("--nested").run().is_clean();
}

#[test]
fn a_job_follows_a_vpn_that_resolved_is_told_of() {
    let machine = Machine::new();
    let vpn = machine.dns_at(spare(54));
    vpn.add("db.corp.test", [spare(20)]);
    machine.tcp((spare(20), 7000));
    let script = "probe resolve db.corp.test; echo ready; read go; until probe tcp db:7000; do sleep 0.2; done";
    let mut job = machine.sh(script).fenced("--allow db.corp.test").spawn();
    job.expect("ready");
    machine.run(format!(
        "resolvectl dns eth0 {}; resolvectl domain eth0 corp.test",
        spare(54)
    ));
    job.wait().succeeds().prints("knock");
}

#[test]
fn doctor_passes_and_ping_is_explained() {
    let machine = Machine::new();
    machine
        .fence("doctor")
        .run()
        .succeeds()
        .prints("ok       lookup")
        .prints("ok       resolvers");
    let run = machine
        .sh(format!("ping -c1 {ALLOWED}"))
        .fenced("")
        .run()
        .fails();
    assert_eq!(run.stderr.matches("only TCP and UDP").count(), 1, "{run}");
}
