//! What an attachment needs of the kernel: choosing processes by their cgroup's name, closing the
//! sockets of lookup daemons by whichever means it has, and telling a server that its client is covered.

use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};

use fence_lab::receipt::Receipt;
use fence_lab::*;
use fence_sys::bpf;

const RESOLVED: &str = "/run/systemd/resolve/io.systemd.Resolve";

#[test]
fn a_lookup_daemon_is_closed_to_the_target_alone_or_the_receipt_says_that_it_is_open() {
    let lab = Lab::new();
    lab.unix(RESOLVED);
    lab.unix("/run/other.sock");
    lab.write(
        "/etc/nsswitch.conf",
        "passwd: files\ngroup: files\nhosts: resolve [!UNAVAIL=return] dns\n",
    );
    let cgroup = lab.cgroup_root().join("app.service");
    std::fs::create_dir(&cgroup).unwrap();
    let inside = |socket: &str| {
        let enter = format!(r#"echo 0 >{}/cgroup.procs; exec "$@""#, cgroup.display());
        lab.probe(format!("unix {socket}"))
            .by(Who::Root)
            .under(enter)
            .run()
    };
    let attach = lab.fence("attach --unit app --receipt /tmp/attached.json");
    let mut fence = attach.by(Who::Root).spawn();
    fence.expect_on_stderr("attached to");

    let is_open = inside(RESOLVED).status.success();
    inside("/run/other.sock").succeeds();
    lab.probe(format!("unix {RESOLVED}")).run().succeeds();
    fence.signal(Signal::SIGTERM);
    fence.wait().succeeds();
    inside(RESOLVED).succeeds();

    let receipt = Receipt::read("/tmp/attached.json");
    assert_eq!(receipt.has_limit("resolver_bypass"), is_open);
    assert_eq!(
        receipt.platform.dns,
        if is_open { "partial" } else { "fenced" }
    );
    // On arm64, Linux 6.1 cannot attach a program to a function of the kernel.
    let has_means = !receipt.platform.kernel.starts_with("6.1.") || cfg!(target_arch = "x86_64");
    assert_eq!(is_open, !has_means);
}

#[test]
fn a_recreated_unit_is_covered_in_a_new_network_namespace_and_its_neighbour_is_not() {
    let lab = Lab::new();
    lab.tcp((OTHER, 7000));
    let inside = |unit: &str, script: &str| {
        let cgroup = lab.cgroup_root().join(unit).display().to_string();
        let script = format!("mkdir -p {cgroup}; echo 0 >{cgroup}/cgroup.procs; {script}");
        lab.sh(script).by(Who::Root).run()
    };
    inside("app.service", "true").succeeds();
    let attach = lab.fence("attach --unit app --allow allowed.test --receipt /tmp/attached.json");
    let mut fence = attach.by(Who::Root).spawn();
    fence.expect_on_stderr("attached to");
    std::fs::remove_dir(lab.cgroup_root().join("app.service")).unwrap();

    let unlisted = format!("probe tcp {OTHER}:7000");
    inside("app.service", &unlisted).prints("EPERM");
    inside("db.service", &unlisted).prints("knock");
    // With no runtime to prepare the namespace, the first lookup may come before its resolver.
    let lookup = "unshare -n sh -c '/bin/ip link set lo up; until probe resolve allowed.test; do sleep 0.1; done'";
    inside("app.service", lookup).prints(&ALLOWED.to_string());
    fence.signal(Signal::SIGTERM);
    fence.wait().succeeds();
    let receipt = Receipt::read("/tmp/attached.json");
    assert_eq!(receipt.json["denials"][0]["origin"]["unit"], "app.service");
}

/// Runs `job` as root in the cgroup `unit`.
fn in_unit<'lab>(lab: &Lab, unit: &str, job: &Job<'lab>) -> Job<'lab> {
    let cgroup = lab.cgroup_root().join(unit);
    std::fs::create_dir_all(&cgroup).unwrap();
    let enter = format!(r#"echo 0 >{}/cgroup.procs; exec "$@""#, cgroup.display());
    job.by(Who::Root).under(enter)
}

fn attach_to_app(lab: &Lab) -> Running {
    std::fs::create_dir_all(lab.cgroup_root().join("app.service")).unwrap();
    let attach = lab.fence("attach --unit app --receipt /tmp/attached.json");
    let mut fence = attach.by(Who::Root).spawn();
    fence.expect_on_stderr("attached to");
    fence
}

fn listen(path: &str) -> UnixListener {
    std::fs::create_dir_all(std::path::Path::new(path).parent().unwrap()).unwrap();
    UnixListener::bind(path).unwrap()
}

/// The groups that a server sees if it has room for `room` of them.
fn peer_groups(client: &UnixStream, room: usize) -> Vec<u32> {
    let mut bytes = vec![0; room * 4];
    let name = fence_sys::socket::SocketOption::PeerGroups;
    let size = fence_sys::socket::option(client, name, &mut bytes).unwrap();
    let words = bytes[..size].as_chunks::<4>().0.iter();
    words.map(|word| u32::from_ne_bytes(*word)).collect()
}

#[test]
fn only_the_system_bus_sees_the_group_of_covered_clients_and_only_for_those() {
    const BUS: &str = "/run/dbus/system_bus_socket";
    const ATTACHED: u32 = 900;
    const STAFF: u32 = 901;
    let lab = Lab::new();
    let groups = lab.read("/etc/group");
    lab.write(
        "/etc/group",
        format!("{groups}fence-attached:x:{ATTACHED}:\nstaff:x:{STAFF}:root\n"),
    );
    let _fence = attach_to_app(&lab);
    let connection = |unit: &str, path: &str| {
        let _ = std::fs::remove_file(path);
        let listener = listen(path);
        let _client = in_unit(&lab, unit, &lab.probe(format!("unix {path}"))).spawn();
        listener.accept().unwrap().0
    };

    let covered = connection("app.service", BUS);
    for room in [3, 2048] {
        assert_eq!(peer_groups(&covered, room), [0, STAFF, ATTACHED]);
    }
    // With no room to spare, it takes the place of the primary group.
    assert_eq!(peer_groups(&covered, 2), [ATTACHED, STAFF]);
    for (unit, path) in [("db.service", BUS), ("app.service", "/run/other.sock")] {
        assert_eq!(peer_groups(&connection(unit, path), 2048), [0, STAFF]);
    }
}

#[test]
fn through_a_link_a_covered_client_does_not_reach_resolved_or_has_no_credentials_there() {
    let lab = Lab::new();
    let resolved = listen(RESOLVED);
    resolved.set_nonblocking(true).unwrap();
    std::os::unix::fs::symlink(RESOLVED, "/tmp/link").unwrap();
    let _fence = attach_to_app(&lab);
    // resolved serves only a client whose credentials it can read.
    let is_served = |unit: &str| {
        let refused = format!("/tmp/{unit}.refused");
        let script = lab.sh(format!("probe unix /tmp/link || touch {refused}"));
        let _client = in_unit(&lab, unit, &script).spawn();
        let mut accepted = None;
        eventually("the client has tried", || {
            accepted = resolved.accept().ok();
            accepted.is_some() || std::fs::exists(&refused).unwrap()
        });
        accepted.is_some_and(|(stream, _)| rustix::net::sockopt::socket_peercred(stream).is_ok())
    };
    assert!(is_served("db.service"));
    assert!(!is_served("app.service"));
}

#[test]
fn a_covered_process_cannot_use_or_change_a_fence_outside_its_attachment() {
    let lab = Lab::new();
    let server = lab.tcp((OTHER, 7000));
    let id = lab.start_fence(Who::Root, format!("--name work --allow-address {OTHER}"));
    let knock = lab.probe(format!("tcp {OTHER}:7000")).entering("work");
    in_unit(&lab, "app.service", &knock).run().prints("knock");

    let _fence = attach_to_app(&lab);
    let requests = [
        knock.clone(),
        lab.fence(format!("allow {id} other.test")),
        lab.fence(format!("reload --yes {id}")),
        lab.fence(format!("stop {id}")),
    ];
    for request in requests {
        let refused = in_unit(&lab, "app.service", &request).run();
        refused.exits(125).says("is attached to");
    }
    assert_eq!(server.seen().len(), 1);
    in_unit(&lab, "db.service", &knock).run().prints("knock");
    lab.fence("stop work").by(Who::Root).run().succeeds();
}

#[test]
fn a_process_that_was_connected_to_a_name_service_already_is_named_and_lookups_count_as_partial() {
    let lab = Lab::new();
    let receipt_with_client = |unit: &str, path: &str| {
        let _ = std::fs::remove_file(path);
        let listener = listen(path);
        let client = in_unit(&lab, unit, &lab.probe(format!("unix {path}"))).spawn();
        let _connection = listener.accept().unwrap();
        let fence = attach_to_app(&lab);
        fence.signal(Signal::SIGTERM);
        fence.wait().succeeds();
        let receipt = Receipt::read("/tmp/attached.json");
        let is_named = receipt.has_limit("earlier_connections")
            && receipt
                .limit("earlier_connections")
                .contains(&format!("(pid {})", client.pid()));
        assert!(!is_named || receipt.platform.dns == "partial");
        is_named
    };
    assert!(receipt_with_client("app.service", RESOLVED));
    assert!(!receipt_with_client("db.service", RESOLVED));
    assert!(!receipt_with_client("app.service", "/run/other.sock"));
}

#[test]
fn origins_and_looked_up_addresses_pass_from_one_attachment_to_the_next() {
    let lab = Lab::new();
    lab.tcp((ALLOWED, 7000));
    lab.write(
        "/etc/host.yaml",
        "origins: [{ unit: 'app*', allow: [allowed.test] }]",
    );
    let inside = |unit: &str, script: &str| {
        let cgroup = lab
            .cgroup_root()
            .join("system.slice")
            .join(unit)
            .display()
            .to_string();
        let script = format!("mkdir -p {cgroup}; echo 0 >{cgroup}/cgroup.procs; {script}");
        lab.sh(script).by(Who::Root).run()
    };
    let by_address = format!("probe tcp {ALLOWED}:7000");
    for (unit, script) in [
        ("app1.service", "probe tcp allowed.test:7000"),
        ("app2.service", &by_address),
    ] {
        let attach = lab.fence("attach --host --no-detach --name host --policy /etc/host.yaml");
        let mut fence = attach.by(Who::Root).spawn();
        fence.expect_on_stderr("attached to");
        inside(unit, script).prints("knock");
        inside("db.service", &by_address).prints("EPERM");
        fence.signal(Signal::SIGKILL);
        fence.wait();
    }
    lab.fence("detach host").by(Who::Root).run().succeeds();
    inside("db.service", &by_address).prints("knock");
}

#[test]
fn the_egress_hook_alone_stops_an_unconnected_udp_socket_from_before_the_attachment() {
    const UDP4_SENDMSG: u32 = 14;
    let lab = Lab::new();
    let sink = lab.udp_sink((OTHER, 7000));
    let cgroup = lab.cgroup_root().join("app.service");
    std::fs::create_dir(&cgroup).unwrap();
    let enter = format!(r#"echo 0 >{}/cgroup.procs; exec "$@""#, cgroup.display());
    let beacon = lab.probe(format!("flood {OTHER}:7000 50000 --pause 5000"));
    let beacon = beacon.by(Who::Root).under(enter).spawn();
    sink.wait_for(1);

    // Stopped, it makes no call that the sendmsg hook could see before that is gone.
    beacon.signal(Signal::SIGSTOP);
    let attach = lab.fence("attach --unit app --events /tmp/attached.jsonl");
    let mut fence = attach.by(Who::Root).spawn();
    fence.expect_on_stderr("attached to");
    let slice = File::open(lab.cgroup_root()).unwrap();
    let [hook] = bpf::attached(slice.as_fd(), UDP4_SENDMSG).unwrap()[..] else {
        panic!("the slice does not have exactly one sendmsg program");
    };
    bpf::detach(hook, slice.as_fd(), UDP4_SENDMSG).unwrap();
    let wire = lab.wire();
    beacon.signal(Signal::SIGCONT);

    eventually("a datagram has been refused", || {
        assert_eq!(wire.take_count(OTHER), 0);
        lab.read("/tmp/attached.jsonl")
            .contains(r#""type":"denial""#)
    });
    beacon.signal(Signal::SIGKILL);
    beacon.wait().dies_of(Signal::SIGKILL);
    fence.signal(Signal::SIGTERM);
    fence.wait().succeeds();
}
