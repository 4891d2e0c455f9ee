//! An attachment that takes over from the last one. The system lab does the same under systemd.

use std::fs;
use std::net::IpAddr;

use fence_lab::receipt::Receipt;
use fence_lab::*;

use super::{Service, as_root, attach, detach, events};

const FLAGS: &str = "--unit app --no-detach --name app --policy /etc/app.yaml";

fn lab_with(policy: &str) -> Lab {
    let lab = Lab::new();
    lab.write("/etc/app.yaml", policy);
    lab.tcp((ALLOWED, 7000));
    lab.tcp((OTHER, 7000));
    lab
}

#[test]
fn connections_and_cached_addresses_go_on_through_a_stop_and_a_kill() {
    let lab = lab_with("allow: ['*.test:7000', 'localhost:5432']\ndeny: [other.test]\n");
    lab.tcp(([127, 0, 0, 1], 5432));
    let mut service = Service::start(&lab, "");
    let mut fence = attach(&lab, FLAGS);
    service.connects(3, "allowed.test", 7000);
    service.connects(4, "127.0.0.1", 5432);
    for signal in [Signal::SIGTERM, Signal::SIGKILL, Signal::SIGTERM] {
        fence.signal(signal);
        fence.wait();
        service.is_connected(3);
        fence = attach(&lab, FLAGS);
        service.is_connected(3);
        service.is_connected(4);
        service.gives(&format!("probe tcp {ALLOWED}:7000"), "knock");
        service.gives(&format!("probe tcp {OTHER}:7000"), "refused: EPERM");
    }
    let receipt = detach(fence);
    assert_eq!(receipt.refusals(), 1);
    // The open connection and the new one, with the bytes of this run alone.
    assert_eq!(receipt.connections_to("allowed.test"), 2);
    let rows = receipt.json["allowed"].as_array().unwrap();
    let row = rows.iter().find(|row| row["host"] == "localhost").unwrap();
    assert!(
        row["bytes_sent"] == 6 && row["commands"][0][0] == "bash",
        "{row}"
    );
    as_root(&lab, "detach app").succeeds();
    service.gives(&format!("probe tcp {OTHER}:7000"), "knock");
}

#[test]
fn a_connection_that_has_given_no_name_yet_is_still_checked_afterwards() {
    let lab = lab_with("allow: [allowed.test]\n");
    let server = lab.http((ALLOWED, 80));
    let mut service = Service::start(&lab, "");
    let first = attach(&lab, FLAGS);
    service
        .shell
        .send("exec 3<>/dev/tcp/allowed.test/80 4<>/dev/tcp/allowed.test/80\n");
    service.gives("echo open", "open");
    detach(first);
    let second = attach(&lab, FLAGS);
    let get = |number, host| {
        format!(
            r"printf 'GET / HTTP/1.1\r\nHost: {host}\r\n\r\n' >&{number}; head -c 12 <&{number} 2>/dev/null"
        )
    };
    service.gives(&get(3, "allowed.test"), "HTTP/1.1 200");
    service.gives(&get(4, "other.test"), "");
    assert_eq!(detach(second).denial("other.test").reason, "name_mismatch");
    assert_eq!(server.seen().len(), 1);
}

#[test]
fn only_a_socket_that_predates_the_fence_counts_as_an_earlier_connection_to_a_name_server() {
    let lab = lab_with("allow: [allowed.test]\n");
    let mut service = Service::start(&lab, "");
    let connect = format!("exec 3<>/dev/udp/{RESOLVER}/53\n");
    let has_named_it = |fence: Running| detach(fence).has_limit("earlier_connections");

    service.shell.send(&connect);
    service.gives("echo connected", "connected");
    assert!(has_named_it(attach(&lab, FLAGS)));

    let restarted = attach(&lab, FLAGS);
    service.shell.send(&connect);
    service.gives("echo connected", "connected");
    assert!(has_named_it(restarted));

    assert!(!has_named_it(attach(&lab, FLAGS)));
    as_root(&lab, "detach app").succeeds();
}

#[test]
fn what_the_new_policy_lacks_is_closed_and_the_rest_stays() {
    let lab = lab_with("allow: [allowed.test, other.test]\n");
    let mut service = Service::start(&lab, "");
    let first = attach(&lab, FLAGS);
    service.connects(3, "allowed.test", 7000);
    service.connects(4, "other.test", 7000);
    detach(first);
    lab.write("/etc/app.yaml", "allow: [allowed.test]\n");
    let _second = attach(&lab, FLAGS);
    service.is_cut_off(4);
    service.is_connected(3);
    service.gives(&format!("probe tcp {OTHER}:7000"), "refused: EPERM");
}

#[test]
fn what_is_refused_between_two_runs_is_in_the_second_ones_record() {
    let lab = lab_with("allow: []\n");
    let mut service = Service::start(&lab, "");
    detach(attach(&lab, FLAGS));
    service.gives(&format!("probe tcp {OTHER}:7000"), "refused: EPERM");
    assert_eq!(detach(attach(&lab, FLAGS)).denial(OTHER).count, 1);

    // More than the ring holds.
    service.gives(
        &format!("probe flood {OTHER}:9 30000 | tail -1 | cut -d' ' -f2"),
        "30000",
    );
    let receipt = detach(attach(&lab, FLAGS));
    assert!(receipt.events_lost > 0);
    assert_eq!(receipt.refusals(), 30_000);
    assert_eq!(detach(attach(&lab, FLAGS)).events_lost, 0);
}

#[test]
fn with_a_mistake_in_the_policy_the_last_good_one_stays_in_force() {
    let lab = lab_with("allow: [allowed.test]\n");
    let mut service = Service::start(&lab, "");
    let first = attach(&lab, FLAGS);
    lab.write("/etc/app.yaml", "allow: [other.test]\n");
    as_root(&lab, "reload app --yes").succeeds();
    eventually("the reloaded policy is kept", || {
        let kept = fs::read_dir("/var/lib/fence/last-good").unwrap().flatten();
        kept.flat_map(|file| fs::read_to_string(file.path()))
            .any(|it| it.contains("other.test"))
    });
    detach(first);

    lab.write("/etc/app.yaml", "alow: [allowed.test]\n");
    let second = attach(&lab, FLAGS);
    service.gives("probe tcp other.test:7000", "knock");
    service.gives(&format!("probe tcp {ALLOWED}:7000"), "refused: EPERM");
    as_root(&lab, "reload app --yes").exits(125).says("alow");
    lab.write("/etc/app.yaml", "allow: [allowed.test]\n");
    let reload = as_root(&lab, "reload app --yes").succeeds();
    assert_eq!(reload.stderr, "");
    service.gives("probe tcp allowed.test:7000", "knock");
    assert!(detach(second).limit("policy_fallback").contains("alow"));

    // With no fence in place, a failure changes nothing, and is the clearer answer.
    as_root(&lab, "detach app").succeeds();
    lab.write("/etc/app.yaml", "alow: [allowed.test]\n");
    as_root(&lab, &format!("attach {FLAGS}"))
        .exits(125)
        .says("alow");
}

#[test]
fn a_kill_at_any_moment_of_a_takeover_opens_nothing_and_ends_no_connection() {
    let lab = lab_with("allow: [allowed.test]\n");
    let beacon: IpAddr = "203.0.113.77".parse().unwrap();
    let heard = lab.udp_sink((beacon, 7000));
    let mut service = Service::start(&lab, "");
    let started = std::time::Instant::now();
    let first = attach(&lab, FLAGS);
    let one_start = started.elapsed();
    service.connects(3, "allowed.test", 7000);
    service.shell.send(&format!(
        "exec 4>/dev/udp/{beacon}/7000; while sleep 0.002; do echo x >&4; done 2>/dev/null &\n"
    ));
    detach(first);
    for tenths in 3..=12 {
        let fence = lab.fence(format!("attach {FLAGS}")).by(Who::Root).spawn();
        std::thread::sleep(one_start * tenths / 10);
        fence.signal(Signal::SIGKILL);
        fence.wait();
        service.is_connected(3);
    }
    let last = attach(&lab, FLAGS);
    service.is_connected(3);
    service.gives(&format!("probe tcp {ALLOWED}:7000"), "knock");
    assert_eq!(heard.seen().len(), 0);
    as_root(&lab, "detach app").succeeds();
    last.wait().succeeds();
    heard.wait_for(1);
}

#[test]
fn a_name_stands_for_one_attachment_and_its_detaching_is_recorded_even_after_its_run() {
    let lab = lab_with("allow: []\n");
    let _service = Service::start(&lab, "");
    let _other = Service::start_in(&lab, "system.slice/other.service", "");
    let flags = format!("{FLAGS} --events /tmp/events.jsonl --append");
    let live = attach(&lab, &flags);
    as_root(&lab, "attach --unit other --name app")
        .exits(125)
        .says("has the name app");
    as_root(&lab, "ps").prints("  app  ");
    as_root(&lab, "allow app other.test --yes").succeeds();
    as_root(&lab, "detach app").succeeds();
    live.wait().succeeds();
    let receipt = Receipt::read("/tmp/attached.json");
    assert_eq!(
        receipt.json["detached"]["requested_by"]["command"][1],
        "detach"
    );
    assert_eq!(
        receipt.json["grants"][0]["requested_by"]["command"][1],
        "allow"
    );

    assert!(detach(attach(&lab, &flags)).json.get("detached").is_none());
    as_root(&lab, "detach app").succeeds();
    let events = events(&lab, "/tmp/events.jsonl");
    let [.., ended, detached] = &events[..] else {
        panic!()
    };
    assert!(ended["type"] == "ended" && detached["type"] == "detached");
    assert_eq!(
        detached["sequence"].as_u64(),
        ended["sequence"].as_u64().map(|it| it + 1)
    );
    assert_eq!(detached["requested_by"]["uid"], 0);
    as_root(&lab, "report app").succeeds().prints("Detached");
}
