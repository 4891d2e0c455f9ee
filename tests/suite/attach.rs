//! `fence attach` and `fence detach`.

use std::fs;
use std::path::PathBuf;

use fence_lab::receipt::Receipt;
use fence_lab::*;

/// A shell in a cgroup of its own that runs each line sent to it, as a service would go on working.
struct Service {
    shell: Running,
    cgroup: PathBuf,
    steps: u32,
}

impl Service {
    fn start(lab: &Lab, wrapper: &str) -> Self {
        let cgroup = lab.cgroup_root().join("system.slice/app.service");
        fs::create_dir_all(&cgroup).unwrap();
        let script = format!(
            "echo 0 >{}/cgroup.procs; exec {wrapper} bash",
            cgroup.display()
        );
        let mut service = Self {
            shell: lab.sh(script).by(Who::Root).spawn(),
            cgroup,
            steps: 0,
        };
        service.gives("echo up", "up");
        service
    }

    /// Runs `command`, and waits for it to print `expected` and nothing else.
    fn gives(&mut self, command: &str, expected: &str) {
        self.steps += 1;
        let step = self.steps;
        self.shell.send(&format!("echo \"{step}<$({command})>\"\n"));
        self.shell.expect(&format!("{step}<{expected}>"));
    }
}

fn attach(lab: &Lab, flags: &str) -> Running {
    let mut fence = lab
        .fence(format!("attach {flags} --receipt /tmp/attached.json"))
        .by(Who::Root)
        .spawn();
    fence.expect_on_stderr("attached to");
    fence
}

fn detach(fence: Running) -> Receipt {
    fence.signal(Signal::SIGTERM);
    fence.wait().succeeds();
    Receipt::read("/tmp/attached.json")
}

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
fn open_connections_own_listeners_and_callers_are_left_alone() {
    let lab = Lab::new();
    lab.tcp((OTHER, 7000));
    let mut service = Service::start(&lab, "");
    service.shell.send(&format!(
        "exec 3<>/dev/tcp/{OTHER}/7000; probe serve 0.0.0.0:8000 &\n"
    ));
    service.shell.expect("listening");
    let fence = attach(&lab, "--unit app");
    service.gives("echo still >&3; head -1 <&3", "still");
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
    let fence = attach(&lab, "--unit app");
    service.shell.wait();
    eventually("the cgroup is removed", || {
        fs::remove_dir(&service.cgroup).is_ok()
    });
    fence.wait().exits(125).says("disappeared");
}

#[test]
fn a_lookup_daemon_that_would_bypass_it_is_named() {
    let lab = Lab::new();
    lab.unix("/run/nscd/socket");
    let _service = Service::start(&lab, "");
    let fence = attach(&lab, "--unit app");
    fence.signal(Signal::SIGTERM);
    fence.wait().says("nscd");
    assert!(Receipt::read("/tmp/attached.json").has_limit("resolver_bypass"));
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
