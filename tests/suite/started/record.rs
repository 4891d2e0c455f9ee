//! The one receipt of a started fence.

use fence_lab::receipt::Receipt;
use fence_lab::*;

use super::{commands, receipt_of};

#[test]
fn the_report_is_current_after_each_command_and_stop_finishes_it() {
    let lab = Lab::new();
    let _server = lab.http((ALLOWED, 80));
    let id = lab.start_fence(
        Who::User,
        "--name work --allow allowed.test --receipt /tmp/r.json --events /tmp/e.jsonl",
    );
    lab.sh("curl -4fsS http://allowed.test/")
        .entering("work")
        .run()
        .succeeds();
    let stray = lab
        .command(["curl", "-4", "http://other.test/"])
        .entering("work");
    for attempts in 1..=2 {
        stray
            .run()
            .exits(6)
            .says("denied other.test (curl -4")
            .says("--allow other.test");
        let receipt = receipt_of(&lab, "work");
        assert_eq!(
            (receipt.denial("other.test").count, receipt.run.ended),
            (attempts, None)
        );
    }
    lab.sh("sleep 600 >/dev/null 2>&1 &")
        .entering(&id[..20])
        .run()
        .succeeds();

    lab.fence("stop --fail-on-deny work")
        .run()
        .exits(123)
        .says("1 leftover process ended");
    let receipt = Receipt::read("/tmp/r.json");
    assert_eq!(
        commands(&receipt),
        [
            ("sh", Some(0)),
            ("curl", Some(6)),
            ("curl", Some(6)),
            ("sh", Some(0))
        ]
    );
    let first = &receipt.json["commands"][0];
    assert!(first["started"].as_str().unwrap() <= first["ended"].as_str().unwrap());
    assert_eq!((&receipt.run.id, receipt.run.exit_code), (&id, Some(0)));
    assert_eq!(receipt.connections_to("allowed.test"), 1);
    for record in ["work", &id[..20], "/tmp/e.jsonl"] {
        assert_eq!(receipt_of(&lab, record).json, receipt.json);
    }
    for format in ["text", "markdown", "html"] {
        lab.fence(format!("report work --format {format}"))
            .run()
            .prints("Commands")
            .prints("exit 6 after");
    }
}

#[test]
fn commands_past_the_cap_still_run_and_are_counted() {
    let lab = Lab::new();
    let id = lab.start_fence(Who::User, "");
    lab.sh(format!(
        "for n in $(seq 203); do fence exec {id} -- true || exit; done"
    ))
    .run()
    .succeeds();
    let receipt = receipt_of(&lab, &id);
    assert_eq!(commands(&receipt), [("true", Some(0)); 200]);
    assert_eq!(receipt.json["entries_omitted"], 3);
    eventually("only the jail's first process is left", || {
        lab.fenced_processes().len() == 1
    });
}

#[test]
fn quiet_and_fail_on_deny_of_start_apply_to_exec_and_stop() {
    let lab = Lab::new();
    let id = lab.start_fence(Who::User, "--quiet --fail-on-deny");
    lab.sh("probe resolve other.test; true")
        .entering(&id)
        .run()
        .succeeds();
    assert_eq!(lab.fence(format!("stop {id}")).run().exits(123).stderr, "");

    let id = lab.start_fence(Who::User, "");
    lab.fence(format!("stop --fail-on-deny {id}"))
        .run()
        .succeeds()
        .says("nothing denied");
}

#[test]
fn refused_paths_are_traced_in_every_command_and_what_it_leaves_running() {
    let lab = Lab::new();
    let _host = lab.unix("/tmp/host.sock");
    let id = lab.start_fence(Who::User, "--files workspace --trace-files");
    let exec = |script: &str| lab.sh(script).entering(&id).run();
    exec("(until test -e go; do sleep 0.05; done; touch /var/tmp/late; touch done) >/dev/null 2>&1 &")
        .succeeds();
    exec("probe serve /tmp/own.sock >up 2>&1 & until test -s up; do sleep 0.05; done").succeeds();
    exec("touch go; until test -e done; do sleep 0.05; done; probe unix /tmp/own.sock").succeeds();
    exec("touch /var/tmp/now; probe unix /tmp/host.sock").fails();

    let receipt = receipt_of(&lab, &id);
    let rows = receipt.json["refused_paths"].as_array().unwrap().iter();
    let mut paths = Vec::from_iter(rows.map(|row| row["path"].as_str().unwrap()));
    paths.dedup();
    assert_eq!(paths, ["/var/tmp/late", "/var/tmp/now", "/tmp/host.sock"]);
}
