//! Connections that were open before any fence was attached.

use std::io::{BufRead, BufReader, Write};
use std::net::{IpAddr, TcpStream};

use fence_lab::*;

use super::{Service, as_root, attach, detach, origins};

#[test]
fn an_audit_records_them_and_its_suggestion_covers_them() {
    let lab = Lab::new();
    lab.tcp((OTHER, 5432));
    lab.tcp(([127, 0, 0, 1], 6379));
    let mut service = Service::start(&lab, "");
    service.connects(3, OTHER, 5432);
    service.connects(4, "127.0.0.1", 6379);
    let fence = attach(&lab, "--unit app --audit");
    service.is_connected(3);
    service.is_connected(4);
    let receipt = detach(fence);

    assert_eq!(
        origins(&receipt, &OTHER.to_string())[0]["unit"],
        "app.service"
    );
    assert_eq!(receipt.denial(OTHER).command, ["bash"]);
    assert!(
        receipt.json["allowed"]
            .as_array()
            .unwrap()
            .iter()
            .all(|row| row["bytes_sent"] == 6)
    );
    as_root(&lab, "suggest /tmp/attached.json")
        .prints(&format!("{OTHER}:5432"))
        .prints("localhost:6379");
}

#[test]
fn those_that_no_rule_could_cover_are_ended_and_the_rest_go_on() {
    let lab = Lab::new();
    let by_address: IpAddr = "203.0.113.77".parse().unwrap();
    for server in [
        (ALLOWED, 7000),
        (by_address, 7001),
        (OTHER, 7000),
        (OTHER, 7002),
    ] {
        lab.tcp(server);
    }
    let mut service = Service::start(&lab, "");
    service.connects(3, ALLOWED, 7000);
    service.connects(4, by_address, 7001);
    service.connects(5, OTHER, 7002);
    service.connects(6, OTHER, 7000);
    let rules = format!(
        "--allow allowed.test:7000 --allow-address {by_address}:7001 --allow *.other.test:7002"
    );
    let fence = attach(&lab, &format!("--unit app {rules}"));

    service.is_cut_off(6);
    for number in 3..=5 {
        service.is_connected(number);
    }
    // The address that it had looked up works for a new connection too.
    service.gives(&format!("probe tcp {ALLOWED}:7000"), "knock");
    let receipt = detach(fence);
    assert_eq!(receipt.refusals(), 1, "{:#?}", receipt.denials);
    assert_eq!(receipt.denial(OTHER).port, Some(7000));
    assert_eq!(receipt.connections_to("allowed.test"), 2);
    assert!(receipt.has_limit("earlier_traffic"));
}

#[test]
fn one_stays_if_a_listed_name_cannot_be_resolved() {
    let lab = Lab::new();
    lab.tcp((OTHER, 7000));
    let mut service = Service::start(&lab, "");
    service.connects(3, OTHER, 7000);
    lab.write(
        "/etc/resolv.conf",
        "nameserver 127.0.0.77\noptions timeout:1 attempts:1\n",
    );
    let fence = attach(&lab, "--unit app --allow other.test:7000");
    service.is_connected(3);
    assert_eq!(detach(fence).refusals(), 0);
}

#[test]
fn a_session_from_outside_and_one_between_covered_processes_are_left_alone() {
    let lab = Lab::new();
    let mut service = Service::start(&lab, "");
    // Even at a port of the kind that clients get.
    service
        .shell
        .send("probe serve 0.0.0.0:40022 & sleep 0.1; probe serve 127.0.0.1:8000 >/tmp/second &\n");
    service.shell.expect("listening");
    service.gives("until grep -qs . /tmp/second; do sleep 0.01; done", "");
    let mut session = lab
        .on_far_side(|| TcpStream::connect((HOST, 40022)))
        .unwrap();
    service.shell.send("exec 3<>/dev/tcp/127.0.0.1/8000\n");
    service.gives("echo open", "open");
    let fence = attach(&lab, "--unit app");

    session.write_all(b"knock\n").unwrap();
    session.shutdown(std::net::Shutdown::Write).unwrap();
    assert_eq!(
        BufReader::new(session).lines().next().unwrap().unwrap(),
        "knock"
    );
    service.gives("echo still >&3 && echo sent", "sent");
    let receipt = detach(fence);
    assert_eq!((receipt.refusals(), receipt.allowed.len()), (0, 0));
}
