//! One service or container.

use std::fs;

use fence_lab::receipt::Receipt;
use fence_lab::*;

use super::{Service, attach, detach};

#[test]
fn an_attached_service_is_fenced_until_sigterm() {
    let lab = Lab::new();
    lab.tcp((ALLOWED, 7000));
    let other = lab.tcp((OTHER, 7000));
    let mut service = Service::start(&lab, "");
    let unlisted = format!("probe tcp {OTHER}:7000");
    let targets = [
        format!("--cgroup {}", service.cgroup.display()),
        "--unit app".into(),
        format!("--pid {}", service.shell.pid()),
    ];
    for (round, target) in targets.iter().enumerate() {
        service.gives(&unlisted, "knock");
        let fence = attach(&lab, &format!("{target} --allow allowed.test"));
        service.gives("probe tcp allowed.test:7000", "knock");
        service.gives(&unlisted, "refused: EPERM");
        let receipt = detach(fence);
        assert_eq!(other.seen().len(), round + 1);
        assert_eq!(receipt.denial(OTHER).command[0], "probe");
        assert!(receipt.has_limit("attached") && receipt.run.ended.is_some());
    }
}

#[test]
fn own_listeners_and_callers_are_left_alone() {
    let lab = Lab::new();
    let mut service = Service::start(&lab, "");
    service.shell.send("probe serve 0.0.0.0:8000 &\n");
    service.shell.expect("listening");
    let fence = attach(&lab, "--unit app");
    service.gives("probe tcp 127.0.0.1:8000", "knock");
    service
        .shell
        .send("probe serve 0.0.0.0:8001 >/tmp/tcp & probe serve --udp 0.0.0.0:8002 >/tmp/udp &\n");
    service.gives(
        "until grep -qs . /tmp/tcp && grep -qs . /tmp/udp; do sleep 0.01; done",
        "",
    );
    for call in ["tcp {}:8000", "tcp {}:8001", "udp {}:8002"] {
        lab.probe(call.replace("{}", &HOST.to_string()))
            .on_far_side()
            .run()
            .prints("knock");
    }
    assert_eq!(detach(fence).refusals(), 0);
}

#[test]
fn an_audit_records_and_refuses_nothing() {
    let lab = Lab::new();
    lab.tcp((OTHER, 7000));
    let mut service = Service::start(&lab, "");
    let fence = attach(&lab, "--unit app --audit");
    service.gives("probe tcp other.test:7000", "knock");
    let denial = detach(fence).denial_for("connect", "not_listed");
    assert_eq!(
        (denial.host.as_deref(), denial.port),
        (Some("other.test"), Some(7000))
    );
}

#[test]
fn after_sigkill_the_target_stays_fenced_until_detach() {
    let lab = Lab::new();
    lab.tcp((OTHER, 7000));
    let mut service = Service::start(&lab, "");
    let fence = attach(&lab, "--unit app");
    let id = Receipt::read("/tmp/attached.json").run.id;
    fence.signal(Signal::SIGKILL);
    fence.wait();
    // Another run's sweep must leave it be.
    lab.sh("true").fenced("").run().succeeds();
    service.gives(&format!("probe tcp {OTHER}:7000"), "refused: EPERM");
    lab.fence("ps").by(Who::Root).run().prints(&id);
    lab.fence(format!("detach {id}"))
        .by(Who::Sudo)
        .run()
        .exits(125)
        .says("root");
    lab.fence(format!("detach {id}"))
        .by(Who::Root)
        .run()
        .succeeds();
    service.gives(&format!("probe tcp {OTHER}:7000"), "knock");
}

#[test]
fn a_container_with_its_own_network_is_fenced_by_pid() {
    let lab = Lab::new();
    lab.tcp((ALLOWED, 7000));
    let other = lab.tcp((OTHER, 7000));
    // fence starts in an empty network namespace, so the service's is not its own.
    let mut service = Service::start(&lab, "");
    let flags = format!(
        "attach --pid {} --allow allowed.test --receipt /tmp/attached.json",
        service.shell.pid()
    );
    let mut fence = lab
        .fence(flags)
        .by(Who::Root)
        .under(r#"exec unshare -n "$@""#)
        .spawn();
    fence.expect_on_stderr("attached to");
    service.gives("probe tcp allowed.test:7000", "knock");
    service.gives(&format!("probe tcp {OTHER}:7000"), "refused: EPERM");
    assert_eq!(detach(fence).connections_to("allowed.test"), 1);
    assert_eq!(other.seen().len(), 0);
}

#[test]
fn the_cgroups_disappearance_ends_it_with_125() {
    let lab = Lab::new();
    let service = Service::start(&lab, "");
    let fence = attach(&lab, "--cgroup system.slice/app.service");
    service.stop();
    fence.wait().exits(125).says("disappeared");
}

#[test]
fn a_service_that_would_ask_nscd_asks_fence_instead() {
    let lab = Lab::new();
    lab.write(
        "/etc/nscd.conf",
        "enable-cache hosts yes\nshared hosts no\n",
    );
    let _nscd = lab
        .sh("mkdir /run/nscd && exec nscd --foreground")
        .by(Who::Root)
        .spawn();
    eventually("nscd listens", || fs::exists("/run/nscd/socket").unwrap());
    lab.tcp((ALLOWED, 7000));
    let mut service = Service::start(&lab, "");
    let fence = attach(&lab, "--unit app --allow allowed.test");
    service.gives("probe tcp allowed.test:7000", "knock");
    service.gives("probe resolve other.test >/dev/null; echo $?", "1");
    assert_eq!(lab.dns().asked("other.test"), 0);
    assert_eq!(detach(fence).denial("other.test").command[0], "probe");
}

#[test]
fn a_killed_audit_leaves_the_target_as_it_was() {
    let lab = Lab::new();
    lab.tcp((OTHER, 7000));
    let mut service = Service::start(&lab, "");
    let fence = attach(&lab, "--unit app --audit");
    fence.signal(Signal::SIGKILL);
    fence.wait();
    service.gives(
        "until probe tcp other.test:7000 >/dev/null; do sleep 0.1; done",
        "",
    );
    assert!(
        !lab.fence("ps")
            .by(Who::Root)
            .run()
            .stdout
            .contains("app.service")
    );
}

#[test]
fn an_audit_leaves_queries_to_other_servers_and_of_other_types_alone() {
    let lab = Lab::new();
    lab.dns_at(spare(54)).add("inside.test", [spare(20)]);
    let mut service = Service::start(&lab, "");
    let fence = attach(&lab, "--unit app --audit");
    service.gives(
        &format!("dig +short @{} inside.test", spare(54)),
        &spare(20).to_string(),
    );
    service.gives("dig +short allowed.test DNSKEY; dig +short . NS", "");
    assert_eq!(lab.dns().seen().len(), 2);
    assert_eq!(detach(fence).denial(spare(54)).port, Some(53));
}

#[test]
fn a_new_attachment_takes_over_from_one_that_was_left_with_no_gap() {
    let lab = Lab::new();
    lab.tcp((ALLOWED, 7000));
    let beacon = lab.udp((OTHER, 7000));
    let mut service = Service::start(&lab, "");
    let first = attach(&lab, "--unit app --no-detach");
    // Connecting a UDP socket sends nothing, so it succeeds, and the socket outlives the first fence.
    service.shell.send(&format!(
        "exec 3>/dev/udp/{OTHER}/7000; while sleep 0.002; do echo x >&3; done 2>/dev/null &\n"
    ));
    service.gives("echo started", "started");
    detach(first);
    service.gives(&format!("probe tcp {OTHER}:7000"), "refused: EPERM");

    let second = attach(&lab, "--unit app --allow allowed.test --no-detach");
    service.gives("probe tcp allowed.test:7000", "knock");
    let id = detach(second).run.id;
    assert_eq!(beacon.seen().len(), 0);
    lab.fence(format!("detach {id}"))
        .by(Who::Root)
        .run()
        .succeeds();
    beacon.wait_for(1);
}

#[test]
fn a_containers_symlinks_lead_where_they_do_inside_it() {
    let lab = Lab::new();
    lab.tcp((OTHER, 7000));
    lab.tcp((ALLOWED, 7000));
    // The same absolute path is one file on the host, and another in the container.
    lab.write("/opt/net/hosts", format!("{OTHER} printer.test\n"));
    lab.write("/srv/inside/hosts", format!("{ALLOWED} printer.test\n"));
    let enter = "unshare -m sh -c 'mkdir /srv/root /srv/etc && cp /etc/passwd /srv/etc && ln -s /opt/net/hosts /srv/etc/hosts &&
                 mount --rbind / /srv/root && mount --bind /srv/etc /srv/root/etc &&
                 mount --bind /srv/inside /srv/root/opt/net && exec chroot /srv/root \"$0\"'";
    let mut service = Service::start(&lab, enter);
    let _fence = attach(&lab, "--unit app --allow printer.test");
    service.gives("probe tcp printer.test:7000", "knock");
    service.gives(&format!("probe tcp {OTHER}:7000"), "refused: EPERM");
}

#[test]
fn the_cgroup_of_the_resolver_that_fence_would_ask_is_refused() {
    let lab = Lab::new();
    lab.write("/etc/resolv.conf", "nameserver 127.0.0.53\n");
    let mut service = Service::start(&lab, "");
    service.shell.send("probe serve --udp 127.0.0.53:53 &\n");
    service.shell.expect("listening");
    let attach = lab.fence("attach --unit app --audit").by(Who::Root);
    attach.run().exits(125).says("cgroup of a resolver");
}

#[test]
fn the_root_cgroup_its_own_and_plain_users_are_refused() {
    let lab = Lab::new();
    let service = Service::start(&lab, "");
    let root = lab.fence(format!("attach --cgroup {}", lab.cgroup_root().display()));
    root.by(Who::Root).run().exits(125).says("root cgroup");
    let unit = lab.fence("attach --unit app");
    let inside = format!(
        r#"echo 0 >{}/cgroup.procs; exec "$@""#,
        service.cgroup.display()
    );
    unit.by(Who::Root)
        .under(inside)
        .run()
        .exits(125)
        .says("fence itself");
    for who in [Who::User, Who::Sudo] {
        unit.by(who).run().exits(125).says("for root");
    }
}

#[test]
fn a_resolver_socket_from_before_still_gets_answers() {
    let lab = Lab::new();
    let mut service = Service::start(&lab, "");
    lab.write(
        "/tmp/ask.py",
        format!(
            r"from socket import *
s = socket(AF_INET, SOCK_DGRAM); print('open', flush=True); input()
s.sendto(b'id\1\0\0\1\0\0\0\0\0\0\7allowed\4test\0\0\1\0\1', ('{RESOLVER}', 53)); print(inet_ntoa(s.recv(99)[-4:]))"
        ),
    );
    service.shell.send("python3 /tmp/ask.py\n");
    service.shell.expect("open");
    let _fence = attach(&lab, "--unit app --allow allowed.test");
    service.shell.send("\n");
    service.shell.expect(&ALLOWED.to_string());
}

#[test]
fn a_second_fence_over_the_same_processes_is_refused_unless_it_only_audits() {
    let lab = Lab::new();
    lab.tcp((ALLOWED, 7000));
    let mut service = Service::start(&lab, "");
    let inner = "--unit app";
    let outer = "--cgroup system.slice";
    let second = |flags: &str| lab.fence(format!("attach {flags}")).by(Who::Root);
    for (first, refused) in [(inner, inner), (inner, outer), (outer, inner)] {
        let fence = attach(&lab, &format!("{first} --allow allowed.test"));
        let id = Receipt::read("/tmp/attached.json").run.id;
        second(refused)
            .run()
            .exits(125)
            .says(&format!("fence detach {id}"));
        detach(fence);
    }
    for audited in [inner, outer] {
        let fence = attach(&lab, "--unit app --allow allowed.test");
        let mut audit = second(&format!("{audited} --audit")).spawn();
        audit.expect_on_stderr("attached to");
        service.gives("probe tcp allowed.test:7000", "knock");
        audit.signal(Signal::SIGTERM);
        audit.wait().succeeds();
        detach(fence);
    }
}

#[test]
fn an_audit_leaves_a_fence_that_was_left_in_force() {
    let lab = Lab::new();
    lab.tcp((OTHER, 7000));
    let mut service = Service::start(&lab, "");
    detach(attach(&lab, "--unit app --no-detach"));
    detach(attach(&lab, "--unit app --audit"));
    service.gives(&format!("probe tcp {OTHER}:7000"), "refused: EPERM");
}

#[test]
fn sighup_without_a_terminal_does_not_detach() {
    let lab = Lab::new();
    lab.tcp((OTHER, 7000));
    let mut service = Service::start(&lab, "");
    let fence = attach(&lab, "--unit app");
    fence.signal(Signal::SIGHUP);
    // The supervisor reads the signal before it can answer this.
    lab.fence("ps").by(Who::Root).run().prints("enforce");
    service.gives(&format!("probe tcp {OTHER}:7000"), "refused: EPERM");
    assert_eq!(detach(fence).refusals(), 1);
}

#[test]
fn a_key_that_only_run_can_apply_draws_a_warning() {
    let lab = Lab::new();
    let _service = Service::start(&lab, "");
    let fence = attach(&lab, "--unit app --listen 8000 --nested");
    fence.signal(Signal::SIGTERM);
    fence
        .wait()
        .says("ignoring `listen`")
        .says("ignoring `nested`");
}

#[test]
fn listed_lookups_that_go_on_while_fence_detaches_are_not_lost_denials() {
    let lab = Lab::new();
    let mut service = Service::start(&lab, "");
    let fence = attach(&lab, "--unit app --allow allowed.test");
    let script = format!(
        r"import socket, time
s = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
for number in range(20000):
    s.sendto(number.to_bytes(2, 'big') + b'\1\0\0\1\0\0\0\0\0\0\7allowed\4test\0\0\1\0\1', ('{RESOLVER}', 53))
    time.sleep(0.002)"
    );
    lab.write("/srv/lookups.py", script);
    service.gives(
        "python3 /srv/lookups.py >/dev/null & echo started",
        "started",
    );
    eventually("lookups arrive", || lab.dns().asked("allowed.test") > 0);
    assert_eq!(detach(fence).events_lost, 0);
}
