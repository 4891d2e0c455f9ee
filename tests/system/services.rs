//! `fence run` in a unit's `ExecStart`.

use std::time::Duration;

use fence_lab::*;

use crate::machine::{DOCUMENTS, Machine, recipe};

const EVENTS: &str = "/var/log/fence-app/events.jsonl";

/// Follows the recipe, with `settings` added to its unit.
fn install(settings: &str) -> Machine {
    let machine = Machine::new();
    machine.install_app();
    machine.serve("api.example.com");
    machine.write(
        "/etc/systemd/system/app.service.d/test.conf",
        format!("[Service]\n{settings}\n"),
    );
    machine.run(recipe("A systemd service"));
    machine
}

/// What the service answers a caller from the network.
fn get(machine: &Machine, port: u16, path: &str) -> Output {
    let curl = machine.command(["curl", "-fsS", &format!("http://{HOST}:{port}/{path}")]);
    curl.on_far_side().run().succeeds()
}

#[test]
fn the_example_service_serves_reloads_restarts_and_keeps_its_record() {
    let machine = install("WatchdogSec=8");
    let pid = machine.property("app", "MainPID");
    let uid = machine.run("id -u app");
    assert_eq!(machine.property("app", "StatusText"), "serving");
    get(&machine, 8080, "state").prints_only(&format!("reloads=0 uid={uid} caller={GATEWAY}"));
    machine.run("systemctl reload app");
    get(&machine, 8080, "fetch/https://api.example.com/").prints("hello from api.example.com");
    get(&machine, 8080, "fetch/http://first.test/").prints("failed");
    // The service keeps feeding systemd's watchdog for longer than its interval, and than the
    // countdown that a hang-up would start.
    let last_fed = || {
        let microseconds = machine.property("app", "WatchdogTimestampMonotonic");
        Duration::from_micros(microseconds.parse().unwrap())
    };
    let after_reload = last_fed();
    eventually("the watchdog is fed 12 s later", || {
        last_fed() > after_reload + Duration::from_secs(12)
    });
    get(&machine, 8080, "state").prints("reloads=1");
    assert_eq!(machine.property("app", "MainPID"), pid);

    machine.run("systemctl restart app");
    get(&machine, 8080, "fetch/http://second.test/").prints("failed");
    machine.run("logrotate --force /etc/logrotate.d/fence");
    get(&machine, 8080, "fetch/http://third.test/").prints("failed");
    machine.run("systemctl stop app");
    assert_eq!(machine.property("app", "Result"), "success");

    assert!(machine.read(EVENTS).contains("third.test"));
    let report = machine.run(format!("zcat -f {EVENTS}* | fence report -"));
    let places = ["first.test", "second.test", "third.test"].map(|name| report.find(name));
    assert!(places[0].is_some() && places.is_sorted(), "{report}");
    assert!(
        !report.contains("missing") && !report.contains("unfinished"),
        "{report}"
    );
    assert!(!machine.run("journalctl --unit app").contains("trust"));
    assert_eq!(machine.dns().asked(".test"), 0);
}

#[test]
fn the_watchdog_and_the_stop_timeout_are_systemds() {
    let machine =
        install("WatchdogSec=8\nRestart=no\nEnvironment=STOP_SECONDS=12\nKillMode=control-group");
    get(&machine, 8080, "hang");
    eventually("the watchdog ends it", || {
        machine.property("app", "Result") == "watchdog"
    });
    eventually("the record is closed", || {
        machine.read(EVENTS).contains(r#""signal":6"#)
    });

    machine.write(
        "/etc/systemd/system/app.service.d/untimed.conf",
        "[Service]\nWatchdogSec=0\nKillMode=mixed\n",
    );
    machine.run("systemctl daemon-reload; systemctl restart app; systemctl stop app");
    assert_eq!(machine.property("app", "Result"), "success");
}

#[test]
fn the_example_socket_starts_the_service_and_serves_across_restarts() {
    let machine = install("");
    machine.run(format!(
        "systemctl stop app; cp {DOCUMENTS}/examples/systemd/app.socket /etc/systemd/system
         systemctl daemon-reload; systemctl start app.socket"
    ));
    for _ in 0..2 {
        get(&machine, 80, "state").prints(&GATEWAY.to_string());
        get(&machine, 80, "fetch/http://127.0.0.1:9/").prints("refused");
        machine.run("systemctl kill --signal=KILL app; systemctl stop app");
    }
    assert!(machine.read(EVENTS).contains("passed the job [::]:80/tcp"));
}

#[test]
fn a_socket_that_systemd_made_reaches_nothing_but_its_callers() {
    let machine = Machine::new();
    machine.install_app();
    for (how, listen, server) in [
        ("tcp", "ListenStream", machine.tcp((OTHER, 7000))),
        // An echo would activate the service again.
        ("udp", "ListenDatagram", machine.udp_sink((OTHER, 7000))),
    ] {
        machine.install_unit("app.socket", &format!("[Socket]\n{listen}={HOST}:8080\n"));
        let attempt = |fence: &str, outcome: &str| {
            machine.run("rm -f /var/log/app.out");
            let unit = format!(
                "[Service]\nExecStart={fence} probe passed {OTHER}:7000\nStandardOutput=file:/var/log/app.out\n"
            );
            machine.install_unit("app.service", &unit);
            machine.run("systemctl restart app.socket");
            let call = machine.probe(format!("{how} --wait 120 {HOST}:8080"));
            call.on_far_side().run().prints_only("knock\n");
            eventually("both attempts are made", || {
                machine.read("/var/log/app.out").matches(outcome).count() == 2
            });
            machine.run("systemctl stop app.service app.socket");
        };
        attempt(
            "fence run --user app --receipt /tmp/app.json --",
            "PermissionDenied",
        );
        assert_eq!(server.seen().len(), 0, "{how}");
        attempt("", "got out");
        eventually("both attempts arrive", || server.seen().len() == 2);
    }
}

#[test]
fn a_passed_socket_cannot_be_made_to_listen_on_another_port() {
    let machine = Machine::new();
    let job = machine.probe(format!("passed {OTHER}:7000 --listen"));
    let call = |port: u16, flags| {
        machine
            .probe(format!("tcp {HOST}:{port} {flags}"))
            .on_far_side()
            .run()
    };
    for (job, is_open) in [(job.clone(), true), (job.fenced(""), false)] {
        let mut job = job
            .under(format!(r#"exec probe activate {HOST}:8080 -- "$@""#))
            .spawn();
        job.expect("bound\n");
        call(8080, "--wait 120").prints_only("knock\n");
        job.send("\n");
        let port = job.read_line().parse().unwrap();
        assert_ne!(port, 8080);
        assert_eq!(call(port, "--one-way --wait 3").status.success(), is_open);
        job.signal(Signal::SIGTERM);
        job.wait();
    }
}

#[test]
fn a_unit_whose_sandbox_stops_the_set_up_is_told_which_setting_does() {
    let machine = Machine::new();
    machine.install_app();
    for (setting, cause) in [
        ("ProtectControlGroups=yes", "ProtectControlGroups="),
        ("SystemCallFilter=~bpf", "SystemCallFilter="),
        ("RestrictNamespaces=yes", "RestrictNamespaces="),
        (
            "CapabilityBoundingSet=~CAP_SYS_ADMIN",
            "CapabilityBoundingSet=",
        ),
        ("User=app", "ExecStart=!"),
    ] {
        let unit = machine.root(format!("systemd-run --quiet --pipe -p {setting} fence run --user app --receipt /tmp/app.json -- true"));
        let run = unit.run().exits(125).says(cause);
        assert_eq!(run.stderr.lines().count(), 1, "{run}");
    }
    let hardened = "ProtectSystem=strict ProtectHome=yes PrivateTmp=yes PrivateDevices=yes NoNewPrivileges=yes ProtectKernelTunables=yes";
    let settings = format!("-p {}", hardened.replace(' ', " -p "));
    machine.run(format!(
        "systemd-run --quiet --pipe {settings} fence run --user app --receipt /tmp/app.json -- true"
    ));
}
