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
