//! Several targets under one policy and one receipt.

use fence_lab::receipt::Receipt;
use fence_lab::*;
use serde_json::json;

use super::{Service, attach, detach, origins};

const REFUSED: &str = "refused: EPERM";

fn unlisted() -> String {
    format!("probe tcp {OTHER}:7000")
}

#[test]
fn each_target_is_fenced_and_is_the_origin_of_its_own_rows() {
    let lab = Lab::new();
    lab.tcp((ALLOWED, 7000));
    let mut services = [
        "system.slice/app.service",
        "jobs/one",
        "other.slice/db.service",
    ]
    .map(|cgroup| Service::start_in(&lab, cgroup, ""));
    let pid = services[2].shell.pid();
    let fence = attach(
        &lab,
        &format!("--unit app --cgroup jobs/one --pid {pid} --allow allowed.test"),
    );
    for service in &mut services {
        service.gives("probe tcp allowed.test:7000", "knock");
        service.gives(&unlisted(), REFUSED);
    }
    let receipt = detach(fence);
    let expected =
        json!([{ "unit": "app.service" }, { "cgroup": "/jobs/one" }, { "unit": "db.service" }]);
    assert_eq!(json!(origins(&receipt, &OTHER.to_string())), expected);
    assert_eq!(receipt.json["allowed"][0]["origins"], expected);
    for format in ["text", "markdown", "html"] {
        let report = lab.fence(format!("report /tmp/attached.json --format {format}"));
        report
            .by(Who::Root)
            .run()
            .prints("By origin")
            .prints("cgroup /jobs/one, denied:");
    }
}

#[test]
fn a_neighbour_of_the_targets_is_neither_fenced_nor_recorded_nor_open_to_them() {
    let lab = Lab::new();
    lab.tcp((OTHER, 7000));
    lab.udp((OTHER, 7000));
    let mut app = Service::start(&lab, "");
    // Its name starts with the target's.
    let mut neighbour = Service::start_in(&lab, "system.slice/app.service2", "");
    neighbour
        .shell
        .send(&format!("exec 3<>/dev/udp/{OTHER}/7000\n"));
    neighbour.gives("echo open", "open");
    let fence = attach(&lab, "--unit app");
    neighbour.gives("echo old >&3; head -1 <&3", "old");
    neighbour.gives("probe tcp other.test:7000", "knock");
    neighbour.gives("probe udp other.test:7000", "knock");
    neighbour.gives(
        &format!("probe ping --raw {OTHER} >/dev/null; echo $?"),
        "0",
    );
    neighbour.shell.send("probe serve 127.0.0.1:8000 &\n");
    neighbour.shell.expect("listening");
    app.gives("probe tcp 127.0.0.1:8000", REFUSED);
    let receipt = detach(fence);
    assert_eq!(
        receipt.denial_for("connect", "host_service").port,
        Some(8000)
    );
    assert_eq!((receipt.refusals(), receipt.allowed.len()), (1, 0));
}

#[test]
fn a_restarted_unit_is_fenced_from_its_first_process_even_if_fence_was_killed() {
    let lab = Lab::new();
    lab.tcp((ALLOWED, 7000));
    let other = lab.tcp((OTHER, 7000));
    let first = Service::start(&lab, "");
    let fence = attach(&lab, "--unit app --allow allowed.test");
    first.stop();
    // A stopped supervisor cannot have a part in covering the new cgroup.
    fence.signal(Signal::SIGSTOP);
    let mut second = Service::start(&lab, "");
    second.gives(&unlisted(), REFUSED);
    fence.signal(Signal::SIGCONT);
    second.gives("probe tcp allowed.test:7000", "knock");
    let id = Receipt::read("/tmp/attached.json").run.id;
    fence.signal(Signal::SIGKILL);
    fence.wait();
    second.stop();
    let mut third = Service::start(&lab, "");
    third.gives(&unlisted(), REFUSED);
    assert_eq!(other.seen().len(), 0);
    lab.fence(format!("detach {id}"))
        .by(Who::Root)
        .run()
        .succeeds();
    third.gives(&unlisted(), "knock");
}

#[test]
fn a_target_cannot_get_out_by_nesting_or_naming_its_cgroups() {
    let lab = Lab::new();
    let _app = Service::start(&lab, "");
    let fence = attach(&lab, "--unit app");
    let deep = format!(
        "system.slice/app.service/{}{}",
        "other.service/".repeat(30),
        "x".repeat(255)
    );
    Service::start_in(&lab, &deep, "").gives(&unlisted(), REFUSED);
    let origin = &origins(&detach(fence), &OTHER.to_string())[0];
    assert_eq!(origin["unit"], "app.service/other.service");
}

#[test]
fn if_one_target_is_wrong_none_is_attached() {
    let lab = Lab::new();
    lab.tcp((OTHER, 7000));
    let mut service = Service::start(&lab, "");
    let long = "x".repeat(200);
    let _long = Service::start_in(&lab, &long, "");
    for (flags, cause) in [
        ("--unit app --unit missing", "missing is not running"),
        ("--unit app --cgroup /missing", "is not a cgroup"),
        ("--unit app --pid 4194305", "no process 4194305"),
        (
            &format!("--unit app --cgroup {long}"),
            "name a cgroup above it",
        ),
        ("--unit app --host", "cannot be used with"),
        ("--unit app --except app", "cannot be used with"),
    ] {
        let attach = lab.fence(format!("attach --no-detach {flags}"));
        attach.by(Who::Root).run().exits(125).says(cause);
        service.gives(&unlisted(), "knock");
    }
}

#[test]
fn it_ends_only_when_the_last_target_has_disappeared() {
    let lab = Lab::new();
    let [one, mut two] = ["one", "two"].map(|cgroup| Service::start_in(&lab, cgroup, ""));
    let mut fence = attach(&lab, "--cgroup one --cgroup two");
    one.stop();
    fence.expect_on_stderr("one has disappeared");
    two.gives(&unlisted(), REFUSED);
    two.stop();
    fence.wait().exits(125).says("two has disappeared");
}

#[test]
fn sigusr1_writes_the_receipt_so_far_even_to_a_pipe() {
    let lab = Lab::new();
    let mut service = Service::start(&lab, "");
    let mut fence = lab
        .fence("attach --unit app --receipt /dev/stdout")
        .by(Who::Root)
        .spawn();
    fence.expect_on_stderr("attached to");
    service.gives(&unlisted(), REFUSED);
    fence.signal(Signal::SIGUSR1);
    fence.expect(r#""ended": null"#);
    fence.expect(&OTHER.to_string());
    service.gives(&unlisted(), REFUSED);
    fence.signal(Signal::SIGTERM);
    fence.wait().succeeds().prints(r#""count": 2"#);
}

#[test]
fn units_of_one_slice_can_have_a_fence_each() {
    let lab = Lab::new();
    lab.tcp((ALLOWED, 7000));
    lab.tcp((OTHER, 7000));
    let mut app = Service::start(&lab, "");
    let mut db = Service::start_in(&lab, "system.slice/db.service", "");
    let _first = attach(&lab, "--unit app --allow allowed.test");
    let second = lab.fence("attach --unit db --allow other.test");
    let mut second = second.by(Who::Root).spawn();
    second.expect_on_stderr("attached to");
    app.gives("probe tcp allowed.test:7000", "knock");
    app.gives(&unlisted(), REFUSED);
    db.gives("probe tcp other.test:7000", "knock");
    db.gives(&format!("probe tcp {ALLOWED}:7000"), REFUSED);
}

#[test]
fn a_unit_can_be_fenced_inside_a_slice_that_is_being_audited() {
    let lab = Lab::new();
    lab.tcp((ALLOWED, 7000));
    let mut service = Service::start(&lab, "");
    let _audit = attach(&lab, "--unit system.slice --audit");
    let fence = lab.fence("attach --unit app --allow allowed.test");
    let mut fence = fence.by(Who::Root).spawn();
    fence.expect_on_stderr("a restart of the unit will end this fence");
    fence.expect_on_stderr("detaches");
    service.gives("probe tcp allowed.test:7000", "knock");
    service.gives(&unlisted(), REFUSED);
}

#[test]
fn a_takeover_may_add_a_target_whose_connections_stay_open() {
    let lab = Lab::new();
    lab.tcp((OTHER, 7000));
    let mut app = Service::start(&lab, "");
    let mut db = Service::start_in(&lab, "other.slice/db.service", "");
    detach(attach(&lab, "--unit app --no-detach"));
    lab.tcp((ALLOWED, 7000));
    db.connects(3, ALLOWED, 7000);
    let fence = attach(&lab, "--unit app --unit db --allow allowed.test");
    db.is_connected(3);
    db.gives(&unlisted(), REFUSED);
    detach(fence);
    app.gives(&unlisted(), "knock");
}
