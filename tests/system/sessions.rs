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

/// On Ubuntu 24.04 a plain user's namespace has no capabilities. This allows none at all, even to root.
#[test]
fn a_copy_and_the_jobs_own_home_need_no_user_namespace() {
    let machine = Machine::new();
    let set_up = "mkdir -p unshared/bulk ~/.tool; echo mine >~/.tool/warm; cd unshared; git init -q
        echo bulk >.gitignore; (cd bulk; touch $(seq 300))";
    machine.sh(set_up).run().succeeds();
    let project = ALICE.project().join("unshared");
    let job = machine.sh("cat ~/.tool/warm && echo job | tee ~/.tool/state bulk/1 >new");
    let job = job.in_directory(&project).fenced("--files copy");

    let most = machine.run("sysctl -n user.max_user_namespaces");
    machine.run("sysctl user.max_user_namespaces=0");
    let control = machine.sh("unshare --user true").run();
    let run = job.run();
    machine.run(format!("sysctl user.max_user_namespaces={most}"));

    control.fails();
    let run = run.succeeds().prints_only("mine\n");
    assert!(!run.stderr.contains("overlay"), "{run}");
    let look = "fence apply >/dev/null 2>&1; cat new bulk/1; ls ~/.tool";
    let look = machine.sh(look).in_directory(&project);
    look.run().prints_only("job\nwarm\n");
}
