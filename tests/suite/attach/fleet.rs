//! What an attachment gives to the tools that collect a fleet's records.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use fence_lab::*;

use super::{Service, attach, detach, events};

#[test]
fn the_record_is_closed_to_other_users_and_a_rotated_file_still_says_who_connected() {
    let lab = Lab::new();
    lab.tcp((ALLOWED, 7000));
    let mut service = Service::start(&lab, "");
    lab.write("/var/log/events.jsonl", "");
    let fence = attach(
        &lab,
        "--unit app --allow allowed.test --events /var/log/events.jsonl --append",
    );
    service.connects(3, "allowed.test", 7000);
    eventually("the first bytes are on record", || {
        lab.read("/var/log/events.jsonl")
            .contains(r#""bytes_sent":6"#)
    });
    fs::rename("/var/log/events.jsonl", "/var/log/events.jsonl.1").unwrap();
    service.is_connected(3);
    detach(fence);

    for file in [
        "/var/log/events.jsonl",
        "/var/log/events.jsonl.1",
        "/tmp/attached.json",
    ] {
        assert_eq!(
            fs::metadata(file).unwrap().permissions().mode() & 0o007,
            0,
            "{file}"
        );
    }
    let rotated = events(&lab, "/var/log/events.jsonl");
    let allowed = rotated
        .iter()
        .find(|event| event["type"] == "allowed")
        .unwrap();
    assert!(allowed["commands"][0][0] == "bash" && allowed["origins"][0]["unit"] == "app.service");
}

#[test]
fn a_dash_sends_the_events_to_standard_output() {
    let lab = Lab::new();
    let _service = Service::start(&lab, "");
    let fence = attach(&lab, "--unit app --events -");
    fence.signal(Signal::SIGTERM);
    fence
        .wait()
        .succeeds()
        .prints(r#""type":"started""#)
        .prints(r#""type":"detached""#);
    assert!(!fs::exists("/root/project/-").unwrap());
}

#[test]
fn an_edited_receipt_does_not_hide_the_events_and_makes_no_statement() {
    let lab = Lab::new();
    let run = |name: &str| {
        let flags =
            format!("--receipt /tmp/records/{name}.json --events /tmp/records/{name}.jsonl");
        lab.fence(format!("run {flags} -- probe resolve secret.test"))
            .run()
            .fails();
    };
    lab.sh("mkdir /tmp/records").run().succeeds();
    run("edited");
    let id = receipt::Receipt::read("/tmp/records/edited.json").run.id;
    let stored = format!("/home/alice/.local/state/fence/runs/{id}.json");
    let both = "/tmp/records/edited.json /tmp/records/edited.jsonl";
    let reversed = "/tmp/records/edited.jsonl /tmp/records/edited.json";
    let report = |records: &str| lab.fence(format!("report {records}")).run();
    assert!(!report(&id).stdout.contains("agree"));
    report(&format!("{id} --format in-toto")).succeeds();

    for edit in [".denials = []", r#".denials[0].host = "fine.test""#] {
        let edit = format!(
            "fence report /tmp/records/edited.jsonl --format json | jq '{edit}' | tee {stored} >/tmp/records/edited.json"
        );
        lab.sh(edit).run().succeeds();
        for records in [&id, "/tmp/records", both, reversed] {
            report(records)
                .prints("does not agree")
                .prints("secret.test");
        }
        report(&format!("{id} --format in-toto"))
            .exits(125)
            .says("in doubt");
    }
    // Too far apart to be compared row by row.
    for index in 0..10 {
        run(&format!("f{index}"));
    }
    fs::rename("/tmp/records/edited.jsonl", "/tmp/records/z.jsonl").unwrap();
    report("/tmp/records").says(&format!("the records of run {id} do not agree"));
}
