//! What a covered process can do with other fences, and who passes for an uncovered one.

use std::fs;

use fence_lab::receipt::Receipt;
use fence_lab::*;

use super::{Service, attach, detach};

#[test]
fn under_a_whole_host_a_started_fence_takes_commands_unless_it_is_excepted() {
    let lab = Lab::new();
    lab.tcp((ALLOWED, 7000));
    let other = lab.tcp((OTHER, 7000));
    let both = format!("--allow-address {ALLOWED} --allow-address {OTHER}");
    let mut excepted = Service::start(&lab, "");
    let start = format!("fence start --name outside {both} >/dev/null 2>&1; echo $?");
    excepted.gives(&start, "0");
    let knock = |address| lab.probe(format!("tcp {address}:7000")).by(Who::Root);
    knock(OTHER).entering("outside").run().prints("knock");

    let fence = attach(
        &lab,
        &format!("--host --except app --allow-address {ALLOWED}"),
    );
    lab.start_fence(Who::Root, format!("--name inside {both}"));
    knock(ALLOWED).entering("inside").run().prints("knock");
    knock(OTHER).entering("inside").run().prints("EPERM");
    knock(OTHER).entering("outside").run().exits(125);
    lab.fence("stop inside").by(Who::Root).run().succeeds();
    assert_eq!(other.seen().len(), 1);
    detach(fence);
}

#[test]
fn an_audit_keeps_nobody_from_another_fence() {
    let lab = Lab::new();
    lab.start_fence(Who::Root, "--name work");
    let mut service = Service::start(&lab, "");
    let _fence = attach(&lab, "--unit app --audit");
    service.gives("fence exec work -- echo in", "in");
}

#[test]
fn a_covered_process_cannot_start_a_job_outside_its_attachment() {
    let lab = Lab::new();
    let server = lab.tcp((OTHER, 7000));
    let mut service = Service::start(&lab, "");
    // As with `Delegate=yes`. A job's cgroup then has to go beside the unit's.
    std::os::unix::fs::chown(&service.cgroup, Some(ALICE.uid), None).unwrap();
    let run = format!("fence run --quiet --allow-address {OTHER} -- probe tcp {OTHER}:7000");
    service.gives(&run, "knock");

    let fence = attach(&lab, "--unit app");
    let refusal = format!("{run} 2>&1 | grep -c 'would not cover a job'");
    service.gives(&refusal, "1");
    detach(fence);
    let _fence = attach(&lab, "--unit system.slice");
    service.gives(&run, "refused: EPERM");
    assert_eq!(server.seen().len(), 1);
}

/// Runs a scenario of `reused_pid.py` in a PID namespace, where it can choose the next pid.
fn with_reused_pids(lab: &Lab, scenario: &str) -> Output {
    let program = include_str!("../programs/reused_pid.py");
    let cgroups = lab.cgroup_root().to_str().unwrap();
    let python = lab.command(["python3", "-c", program, scenario, cgroups]);
    let job = python.under(r#"exec unshare --pid --fork --mount-proc "$@""#);
    job.by(Who::Root).run().succeeds()
}

#[test]
fn a_covered_client_is_refused_though_its_pid_has_passed_to_an_uncovered_process() {
    let lab = Lab::new();
    fs::create_dir(lab.cgroup_root().join("app.service")).unwrap();
    with_reused_pids(&lab, "client");
    let receipt = Receipt::read("/tmp/attached.json").json.to_string();
    assert!(receipt.contains("by-uncovered.test"), "{receipt}");
    assert!(!receipt.contains("by-covered.test"), "{receipt}");
}

#[test]
fn a_job_gets_no_command_though_the_pid_that_listened_has_passed_to_an_unfenced_process() {
    let lab = Lab::new();
    with_reused_pids(&lab, "server").prints_only("unfenced: True\njob: False\n");
}
