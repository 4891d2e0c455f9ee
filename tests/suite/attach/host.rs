//! `--host`, where the host is the lab's own cgroup. The system lab has a whole machine.

use std::fs;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};

use fence_lab::receipt::Receipt;
use fence_lab::*;

use crate::control_request::control_request;

use super::{Service, attach, detach, origins};

fn attach_host(lab: &Lab, flags: &str) -> Running {
    // The machine's root cgroup is the only one without this file.
    assert!(lab.cgroup_root().join("cgroup.type").exists());
    let mounts = lab.read("/proc/thread-self/mounts");
    assert_eq!(mounts.matches(" cgroup2 ").count(), 1, "{mounts}");
    attach(lab, &format!("--host {flags}"))
}

#[test]
fn every_process_is_fenced_but_fence_itself_and_the_exceptions() {
    let lab = Lab::new();
    lab.tcp((ALLOWED, 7000));
    lab.tcp((OTHER, 7000));
    let agent = Service::start_in(&lab, "system.slice/agent.service", "");
    let mut by_path = Service::start_in(&lab, "jobs/free", "");
    let fence = attach_host(
        &lab,
        "--except agent --except jobs/free --allow allowed.test",
    );
    agent.stop();
    let mut agent = Service::start_in(&lab, "system.slice/agent.service", "");
    let mut later = Service::start(&lab, "");
    agent.gives("probe tcp other.test:7000", "knock");
    by_path.gives("probe tcp other.test:7000", "knock");
    later.gives("probe tcp allowed.test:7000", "knock");
    later.gives(&format!("probe tcp {OTHER}:7000"), "refused: EPERM");
    lab.probe("tcp allowed.test:7000").run().prints("knock");
    lab.probe("resolve secret.other.test").run().fails();
    let receipt = detach(fence);
    assert_eq!((receipt.refusals(), lab.dns().asked("secret")), (2, 0));
    assert_eq!(
        origins(&receipt, &OTHER.to_string())[0]["unit"],
        "app.service"
    );
    assert_eq!(receipt.json["run"]["attached_to"], "the host");
    assert!(receipt.limit("excepted").contains("agent.service") && receipt.has_limit("whole_host"));
}

#[test]
fn an_exception_that_matches_nothing_is_an_error() {
    let lab = Lab::new();
    for (except, cause) in [
        ("missing", "is not running"),
        ("/missing", "is not a cgroup"),
    ] {
        let attach = lab.fence(format!("attach --host --except {except}"));
        attach
            .by(Who::Root)
            .run()
            .exits(125)
            .says("--except")
            .says(cause);
    }
}

#[test]
fn root_can_still_control_it_and_a_containers_root_cannot() {
    let lab = Lab::new();
    lab.tcp((OTHER, 7000));
    let fence = attach_host(&lab, "");
    let id = Receipt::read("/tmp/attached.json").run.id;
    // Not `fence allow`, which would not find the run from another PID namespace.
    let grant = control_request(&lab, &id, "Grant")
        .args(["other.test"])
        .by(Who::Root);
    grant
        .under(r#"exec unshare --pid --fork "$@""#)
        .run()
        .succeeds()
        .prints_only("");
    lab.probe("tcp other.test:7000").run().fails();
    grant.run().succeeds().prints_only(r#"{"Ok":null}"#);
    lab.probe("tcp other.test:7000").run().prints("knock");
    lab.fence("ps")
        .by(Who::Root)
        .run()
        .prints("attached to the host");
    for command in ["ps", "runs", "report", "suggest"] {
        let by_sudo = lab.fence(command).by(Who::Sudo);
        by_sudo.run().says("sudo env -u SUDO_UID");
    }
    lab.fence(format!("detach {id}"))
        .by(Who::Root)
        .run()
        .succeeds();
    fence.wait().succeeds();
}

#[test]
fn a_run_inside_reaches_only_what_both_lists_allow() {
    let lab = Lab::new();
    lab.tcp((ALLOWED, 7000));
    lab.tcp((OTHER, 7000));
    let _fence = attach_host(&lab, "--allow allowed.test");
    let both = "--allow allowed.test --allow other.test";
    lab.probe("tcp allowed.test:7000")
        .fenced(both)
        .run()
        .prints("knock");
    lab.probe("tcp other.test:7000").fenced(both).run().fails();
    lab.probe("tcp allowed.test:7000").fenced("").run().fails();
}

#[test]
fn inbound_sessions_dhcp_and_neighbour_discovery_go_on() {
    let lab = Lab::new();
    let dhcp = lab.udp((OTHER, 67));
    let mut service = Service::start(&lab, "");
    service.shell.send("probe serve '[::]:8022' &\n");
    service.shell.expect("listening");
    let fence = attach_host(&lab, "");
    lab.sh("/bin/ip neigh flush all")
        .by(Who::Root)
        .run()
        .succeeds();
    for address in [HOST, HOST_V6] {
        // From this process, since the lab's jobs are all covered, on the far side too.
        let mut session = lab
            .on_far_side(|| TcpStream::connect((address, 8022)))
            .unwrap();
        let mut reply = [0; 6];
        session.write_all(b"knock\n").unwrap();
        session.shutdown(Shutdown::Write).unwrap();
        session.read_exact(&mut reply).unwrap();
        assert_eq!(&reply, b"knock\n");
    }
    let python = |code: String| {
        lab.command(["python3", "-c", &format!("from socket import *; {code}")])
            .by(Who::Root)
    };
    let renew = |port| {
        python(format!(
            "s = socket(AF_INET, SOCK_DGRAM); s.bind(('', {port})); s.sendto(b'x', ('{OTHER}', 67)); print(s.recv(9))"
        ))
    };
    let solicit = |to: String| {
        python(format!(
            "socket(AF_INET6, SOCK_RAW, IPPROTO_ICMPV6).sendto(b'\\x85' + bytes(7), ('{to}', 0, 0, if_nametoindex('eth0')))"
        ))
    };
    renew(68).run().prints("x");
    solicit("ff02::2".into()).run().succeeds();

    // The near misses: another port, a routed address, and a container on the host's network.
    renew(6800).run().fails();
    solicit(OTHER_V6.to_string()).run().fails();
    for job in [renew(68), solicit("ff02::2".into())] {
        job.under(r#"exec unshare --pid --fork "$@""#).run().fails();
    }
    assert_eq!((dhcp.seen().len(), detach(fence).refusals()), (1, 4));
}

#[test]
fn an_audit_of_100_000_destinations_keeps_the_newest_and_counts_the_rest_in_flat_memory() {
    let lab = Lab::new();
    let fence = attach_host(&lab, "--audit --events /tmp/events.jsonl");
    let resident = || {
        let status = fs::read_to_string(format!("/proc/{}/status", fence.pid())).unwrap();
        let line = status
            .lines()
            .find_map(|line| line.strip_prefix("VmRSS:"))
            .unwrap();
        line.trim().trim_end_matches(" kB").parse::<u64>().unwrap()
    };
    let mut sizes = Vec::new();
    for round in 1..=20 {
        let flood = format!("flood [2001:db8:2::{round}:0:1]:9 5000 --distinct --pause 100");
        lab.probe(flood).run().prints("refused 0 of");
        sizes.push(resident());
    }
    let receipt = detach(fence);
    assert_eq!(receipt.refusals(), 100_000);
    assert!(receipt.denials.len() <= 5500 && receipt.denials_omitted > 0);
    let address = |row: &receipt::Denial| row.address.unwrap().to_string();
    assert!(
        !receipt
            .denials
            .iter()
            .any(|row| address(row).starts_with("2001:db8:2::1:0:"))
    );
    assert!(sizes[19] < sizes[7] * 3 / 2, "{sizes:?}");
    let replayed = lab
        .fence("report /tmp/events.jsonl --format json")
        .by(Who::Root)
        .run();
    assert!(serde_json::from_str::<serde_json::Value>(&replayed.stdout).unwrap() == receipt.json);
}
